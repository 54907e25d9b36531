"""The built-in models, written as graphs so that their size is checked before any memory is taken."""

import math

from torch import nn

from trainer.base.errors import InputError
from trainer.base.tensors import Weights
from trainer.data.recipe import Recipe
from trainer.models import layers
from trainer.models import operations as ops
from trainer.models.graph import Graph
from trainer.models.network import Network
from trainer.models.settings import ModelSettings


def preset(settings: ModelSettings, recipe: Recipe) -> tuple[Graph, Weights]:
    """The built-in model that `settings` names, sized for the recipe, with weights from torch's global generator."""
    if recipe.input_dtype != "float32":
        raise InputError("the built-in models do not take tokens; give a model with an embedding, as my_model.py:build")
    shape, chain = recipe.input_shape, list[ops.Operation]()
    if settings.architecture == "cnn":
        chain, shape = _convolutions(settings.channels, shape)
    if len(shape) > 1:
        chain.append(ops.Reshape(shape=(-1, math.prod(shape))))
    for number, width in enumerate(() if settings.architecture == "linear" else settings.hidden, 1):
        chain += [layers.Linear(name=f"hidden{number}", features=width), ops.Unary(function="relu")]
    chain.append(layers.Linear(name="output", features=recipe.outputs))
    nodes = [node.model_dump() | {"inputs": [index]} for index, node in enumerate(chain)]
    graph = Graph.parse({"input": [recipe.input_shape, "float32"], "nodes": nodes}, "model")
    network = Network(graph)
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
        elif not name.startswith("output"):
            nn.init.kaiming_uniform_(parameter, nonlinearity="relu")
    return graph, dict(network.state_dict())


def _convolutions(widths: tuple[int, ...], shape: tuple[int, ...]) -> tuple[list[ops.Operation], tuple[int, ...]]:
    """The CNN's convolutions, each 3 wide and followed by pooling that halves the sides, and their output shape."""
    if len(shape) < 2:
        raise InputError("cnn needs images, and these samples are flat; use mlp")
    chain: list[ops.Operation] = []
    if len(shape) == 2:
        shape = (1, *shape)
        chain.append(ops.Reshape(shape=(-1, *shape)))
    ones = (1,) * (len(shape) - 1)
    for number, width in enumerate(widths, 1):
        halves = tuple(min(side, 2) for side in shape[1:])
        window = {"kernel": (3,) * len(ones), "stride": ones, "padding": ones, "dilation": ones}
        chain += [
            layers.Conv(name=f"conv{number}", channels=width, **window),
            layers.Pool(function="max", kernel=halves, stride=halves, padding=(0,) * len(ones)),
            ops.Unary(function="relu"),
        ]
        shape = (width, *(side // half for side, half in zip(shape[1:], halves, strict=True)))
    return chain, shape
