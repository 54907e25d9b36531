"""Ways to put a batch's mean gradient into the parameters' `.grad`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from trainer.models.graph import Graph
from trainer.training.losses import Slope

Gradient = Callable[[Tensor, Tensor], None]  # of a batch's inputs and targets
ONEDNN_FROM = 2**21  # multiplications; below that, its cost a call outweighs its speed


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
    forward = [(layer.weight.detach().T, layer.bias.detach()) for layer in linears]
    backward = [(layer.weight.detach(), layer.weight.grad, layer.bias.grad) for layer in reversed(linears)]

    def compute(x: Tensor, y: Tensor) -> None:
        seen = [x.flatten(1)]
        for weight, bias in forward[:-1]:
            seen.append(_product(seen[-1], weight).add_(bias).relu_())
        error = slope(_product(seen[-1], forward[-1][0]).add_(forward[-1][1]), y).div_(len(x))
        for weight, weight_slot, bias_slot in backward:
            inputs = seen.pop()
            _product(error.T, inputs, weight_slot)
            torch.sum(error, 0, out=bias_slot)
            if seen:
                error = _product(error, weight).mul_(inputs.sign_())

    return compute


def _product(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """torch.mm calls MKL, which on AMD's processors takes twice as long as oneDNN over a large product."""
    if a.numel() * b.shape[1] < ONEDNN_FROM or not (a.is_cpu and torch.backends.mkldnn.is_available()):
        return torch.mm(a, b, out=out)
    product = torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")
    return product if out is None else out.copy_(product)
