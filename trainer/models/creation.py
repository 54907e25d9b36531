"""The buyer's side: from the [model] settings to a graph and its starting weights."""

import difflib
import inspect
import math
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from fnmatch import fnmatchcase
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from trainer.base.errors import InputError
from trainer.base.tensors import Weights, check_layout, layout
from trainer.data.recipe import Recipe
from trainer.models import layers
from trainer.models import operations as ops
from trainer.models.graph import Graph
from trainer.models.network import build
from trainer.models.presets import preset
from trainer.models.randomness import seeded
from trainer.models.settings import BUILT_IN, ModelSettings
from trainer.models.tracing.recorder import trace, user_code_location
from trainer.models.values import TensorSpec


def create(settings: ModelSettings, recipe: Recipe, base_dir: Path) -> tuple[Graph, Weights]:
    """Make the graph and the starting weights of the model that `settings` describes, for the recipe's rows.

    Paths in the settings are relative to `base_dir`. A buyer's own model file is run here, and traced.
    """
    with seeded(settings.seed):
        if settings.architecture in BUILT_IN:
            graph, weights = preset(settings, recipe)
            names = set(weights)
        else:
            file, _, function = settings.architecture.rpartition(":")
            graph, weights, names = _own_model(base_dir / Path(file).expanduser(), function, recipe)
    if recipe.classifies:
        graph = _with_logit_outputs(graph, recipe.outputs)
    graph.check(recipe)
    graph = graph.freezing(_matching_tensors(graph, settings.frozen))
    if settings.weights:
        weights = _starting_weights(base_dir / Path(settings.weights).expanduser(), graph, names - set(weights))
    elif recipe.has_reference:
        last_tensors = {f"{layer}.{role}" for layer in _output_layers(graph) for role in ("weight", "bias")}
        for name in last_tensors.intersection(graph.learned):
            weights[name].zero_()
    masks = graph.loose.keys() & graph.frozen  # an attention mask holds minus infinity
    for name, tensor in weights.items():
        if not (tensor.isfinite() | (tensor.isneginf() & (name in masks))).all():
            raise InputError(f"the starting value of {name} is not finite; start from other weights")
    build(graph, weights)
    return graph, weights


def _own_model(path: Path, function: str, recipe: Recipe) -> tuple[Graph, Weights, set[str]]:
    """Run the buyer's model file and trace its model. Also returns every name in the model's state dict.

    This is the one place where a model's code runs: the buyer's own file, on the buyer's own machine.
    """
    if not path.is_file():
        raise InputError(f"there is no model file {path}; check the path")
    with _running_user_code(path, "loading it"):
        make = runpy.run_path(str(path), run_name=path.stem.replace(".", "_") + "_model").get(function)
        if not callable(make):
            raise InputError(f"{path} has no function {function}; add one that returns a torch.nn.Module")
        known = {"input_shape": recipe.input_shape, "inputs": math.prod(recipe.input_shape), "outputs": recipe.outputs}
        asked = [name for name, each in inspect.signature(make).parameters.items() if each.default is each.empty]
        model = make(**{name: known[name] for name in asked if name in known})
    if not isinstance(model, nn.Module):
        raise InputError(f"{function} in {path} returns a {type(model).__name__}; return a torch.nn.Module")
    shape = ", ".join(map(str, ("rows", *recipe.input_shape)))
    with _running_user_code(path, f"running it on {recipe.input_dtype} of shape ({shape})"):
        return *trace(model.cpu().float(), TensorSpec(recipe.input_shape, recipe.input_dtype)), set(model.state_dict())


@contextmanager
def _running_user_code(path: Path, doing: str) -> Iterator[None]:
    """Let the user's file import its neighbours, send what it prints to stderr, and report its errors in one line."""
    folder = str(path.parent.resolve())
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        where = user_code_location(traceback.extract_tb(error.__traceback__)[2:])
        problem = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise InputError(f"{path.name}: {doing} raised {problem}{where}; correct the model") from None
    finally:
        sys.path.remove(folder)


def _with_logit_outputs(graph: Graph, classes: int) -> Graph:
    """Make the graph give one logit for each class, as losses and scores expect.

    A closing softmax becomes log-softmax. A single output for two classes becomes the logits (0, output), without its
    closing sigmoid if it has one.
    """
    nodes, end = list(graph.nodes), len(graph.nodes) - 1
    while isinstance(nodes[end], ops.Reshape) and nodes[end].inputs[0]:
        end = nodes[end].inputs[0] - 1
    last = nodes[end]
    if graph.outputs == 1 and classes == 2:
        if isinstance(last, ops.Unary) and last.function == "sigmoid":
            nodes[end] = ops.Cast(inputs=last.inputs, dtype="float32")  # does nothing, and keeps the numbering
        nodes.append(ops.Pad(inputs=(len(nodes),), widths=(1, 0)))
    elif isinstance(last, ops.Softmax):
        nodes[end] = ops.Softmax(inputs=last.inputs, axis=last.axis, log=True)
    return Graph.parse(graph.model_dump() | {"nodes": [node.model_dump() for node in nodes]}, "the model")


def _matching_tensors(graph: Graph, patterns: tuple[str, ...]) -> Iterator[str]:
    for pattern in patterns:
        found = [name for name in graph.tensors if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
        if not found:
            known = list(dict.fromkeys(name.rpartition(".")[0] or name for name in graph.tensors))
            close = difflib.get_close_matches(pattern, known) or known[:8]
            raise InputError(
                f"the model has nothing called {pattern} to freeze; name a layer, such as {', '.join(close)}"
            )
        yield from found


def _output_layers(graph: Graph) -> set[str]:
    """The last layers, which can start at zero to make the output 0 and still let the model learn."""
    heads: list[set[str]] = [set()]
    for node in graph.nodes:
        found = [heads[index] for index in node.inputs]
        function = getattr(node, "function", "")
        if isinstance(node, layers.Layer) or function in ("relu", "abs", "sqrt", "log", "pow"):
            heads.append({node.name} if isinstance(node, layers.Linear | layers.Conv) else set())
        elif function in ("add", "sub") or isinstance(node, ops.Concat):
            heads.append(set().union(*found))
        else:  # one factor of a product is enough, and with two at zero neither would learn
            heads.append(next(filter(None, found[:1] if function == "div" else found), set()))
    return heads[-1]


def _read_weights(path: Path) -> object:
    """A safetensors file under any name, or else what `torch.save` wrote, of which only tensors are unpickled."""
    with path.open("rb") as file:
        try:
            return load_file(path)
        except SafetensorError:
            return torch.load(file, map_location="cpu", weights_only=True)


def _starting_weights(path: Path, graph: Graph, aliases: set[str]) -> Weights:
    """The file's weights, checked against the graph. `aliases` are second names of tied tensors, and are skipped."""
    try:
        found = _read_weights(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or 'it is damaged'}; check the file") from None
    except Exception:  # torch and safetensors raise many kinds, for damage and for objects that are not tensors
        found = None
    for key in ("state_dict", "model_state_dict", "model"):
        found = found[key] if isinstance(found, dict) and isinstance(found.get(key), dict) else found
    if not isinstance(found, dict) or not all(isinstance(k, str) and isinstance(v, Tensor) for k, v in found.items()):
        raise InputError(f"{path} is not plain weights; save model.state_dict() with safetensors or torch.save")
    weights = {name: t.float() if t.is_floating_point() else t for name, t in found.items() if name not in aliases}
    try:
        check_layout(layout(weights), graph.tensors)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return {name: weights[name].detach().clone(memory_format=torch.contiguous_format) for name in graph.tensors}
