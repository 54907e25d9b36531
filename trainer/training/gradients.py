"""Ways to put a batch's mean gradient into the parameters' `.grad`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from trainer.models.graph import Graph
from trainer.training.losses import Slope

Gradient = Callable[[Tensor, Tensor], None]  # of a batch's inputs and targets


def gradient_of(graph: Graph, model: nn.Module, slope: Slope) -> Gradient:
    linears = _perceptron(graph, model)
    return _by_hand(linears, slope) if linears else _by_autograd(model, slope)


def _by_autograd(model: nn.Module, slope: Slope) -> Gradient:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    slots: list = [parameter.grad for parameter in parameters]

    def compute(x: Tensor, y: Tensor) -> None:
        with torch.enable_grad():
            out = model(x)
        found = torch.autograd.grad(out, parameters, slope(out, y).div_(len(x)), materialize_grads=True)
        for slot, gradient in zip(slots, found, strict=True):
            slot.copy_(gradient)

    return compute


def _perceptron(graph: Graph, model: nn.Module) -> list[nn.Module]:
    """The layers of a model that is nothing but trained linear layers with a ReLU between each two."""
    chain = graph.nodes[graph.nodes[0].op == "reshape" :]
    plain = (
        all(node.inputs == (index,) for index, node in enumerate(graph.nodes))
        and graph.analysis.values[-len(chain) - 1].batch_shape == (-1, graph.input.size)
        and all(node.op == "linear" and node.bias for node in chain[::2])
        and all(node.op == "unary" and node.function == "relu" for node in chain[1::2])
        and len(chain) % 2
        and len(graph.learned) == len(graph.tensors) == len(chain) + 1
        and not graph.loose
    )
    return [model.get_submodule(node.name) for node in chain[::2] if node.op == "linear"] if plain else []


def _by_hand(linears: list, slope: Slope) -> Gradient:
    """For a perceptron, autograd's bookkeeping and copies cost about as much as the arithmetic."""
    forward = [(layer.bias.detach(), layer.weight.detach().T) for layer in linears]
    backward = [(layer.weight.detach(), layer.weight.grad, layer.bias.grad) for layer in reversed(linears)]

    def compute(x: Tensor, y: Tensor) -> None:
        seen = [x.flatten(1)]
        for bias, weight in forward[:-1]:
            seen.append(torch.addmm(bias, seen[-1], weight).relu_())
        error = slope(torch.addmm(forward[-1][0], seen[-1], forward[-1][1]), y).div_(len(x))
        for weight, weight_slot, bias_slot in backward:
            inputs = seen.pop()
            torch.mm(error.T, inputs, out=weight_slot)
            torch.sum(error, 0, out=bias_slot)
            if seen:
                error = torch.mm(error, weight).mul_(inputs.sign_())

    return compute
