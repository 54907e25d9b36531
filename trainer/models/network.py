"""From a graph to a torch module. Each node is interpreted by a fixed function: nothing in a graph is ever code."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trainer.base.errors import InputError
from trainer.base.tensors import Weights, check_layout, layout
from trainer.models import layers
from trainer.models import operations as ops
from trainer.models.graph import UNNAMED, Graph
from trainer.models.values import NodeValue

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{n: getattr(functional, n) for n in ("selu", "gelu", "silu", "mish", "softplus", "hardsigmoid", "hardswish")},
    **{n: getattr(torch, n) for n in ("relu", "sigmoid", "tanh", "exp", "log", "sqrt", "abs", "sin", "cos", "erf")},
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "detach": lambda x: x.detach(),
}


class Network(nn.Module):
    """A graph as a torch module. Its state dict has the graph's names, and its layers are torch's own modules."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._nodes = graph.nodes
        last_use = {index: number for number, node in enumerate(graph.nodes, 1) for index in node.inputs if index}
        self._last_uses = [{i for i in node.inputs if last_use.get(i) == n} for n, node in enumerate(graph.nodes, 1)]
        self._frozen_batch_norms = [
            node.name
            for node in graph.nodes
            if isinstance(node, layers.BatchNorm) and f"{node.name}.running_mean" in graph.frozen
        ]
        self._attribute_paths = [
            getattr(node, "name", f"{UNNAMED}{number}") for number, node in enumerate(graph.nodes, 1)
        ]
        parts: dict[str, Any] = {}
        for node, place in zip(graph.nodes, self._attribute_paths, strict=True):
            if isinstance(node, ops.Constant):
                parts[place] = nn.Buffer(torch.from_numpy(node.array()), persistent=False)
            elif isinstance(node, layers.Layer | ops.Dropout) and place not in parts:
                parts[place] = _module(node, graph.inferred.values[node.inputs[0]])
        for place, spec in graph.loose.items():
            parts[place] = nn.Parameter(torch.zeros(spec.shape, dtype=getattr(torch, spec.dtype)), requires_grad=False)
        for place in sorted(parts):
            self._attach(place, parts[place])
        learned = set(graph.learned)
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(name in learned)

    def _attach(self, place: str, part: Any) -> None:
        """Register a layer or tensor under its dotted name, creating the modules on the way."""
        parent: Any = self
        *path, last = place.split(".")
        for name in path:
            if not hasattr(parent, name):
                parent.add_module(name, nn.Module())
            parent = getattr(parent, name)
            if not isinstance(parent, nn.Module):
                break
        if not isinstance(parent, nn.Module) or hasattr(parent, last):
            raise InputError(
                f"the name {place} clashes with an attribute of a torch module; rename that layer or tensor"
            )
        setattr(parent, last, part)

    def train(self, mode: bool = True) -> "Network":
        """Set training mode, in which frozen BatchNorm layers still stay in eval mode."""
        super().train(mode)
        for name in self._frozen_batch_norms:
            self.get_submodule(name).eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        """Run the nodes in order on a batch, and free each result after its last use."""
        values: list[Any] = [x]
        for node, place, last_uses in zip(self._nodes, self._attribute_paths, self._last_uses, strict=True):
            inputs = [values[index] for index in node.inputs]
            if node.op in _FUNCTIONS:
                values.append(_FUNCTIONS[node.op](node, *inputs))
            elif inputs:
                values.append(_call(node, attrgetter(place)(self), *inputs))
            else:
                values.append(attrgetter(place)(self))
            for index in last_uses:
                values[index] = None
        return values[-1]


def _call(node: Any, module: nn.Module, x: Tensor, *state: Tensor) -> Any:
    if node.op == "recurrent":
        if node.cell != "lstm":
            return module(x, *state)
        results = module(x, state or None)
        return results[0], results[1][0], results[1][1]
    if node.op != "embedding":
        return module(x)
    try:
        return module(x)
    except IndexError:
        raise InputError(
            f"the data has a token outside 0 to {node.count - 1}, the range of {node.name}; use the model's vocabulary"
        ) from None


def _module(node: ops.Operation, x: NodeValue) -> nn.Module:
    match node:
        case layers.Linear():
            return nn.Linear(x.shape[-1], node.features, node.bias)
        case layers.Conv():
            conv: Any = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[x.rank - 3]
            window = node.kernel, node.stride, node.padding, node.dilation
            return conv(x.shape[1], node.channels, *window, node.groups, node.bias)
        case layers.BatchNorm():
            norm = (nn.BatchNorm1d, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)[x.rank - 2]
            return norm(x.shape[1], node.eps, node.momentum, node.affine)
        case layers.LayerNorm():
            return nn.LayerNorm(list(x.shape[-node.dimensions :]), node.eps, node.affine, node.bias)
        case layers.GroupNorm():
            return nn.GroupNorm(node.groups, x.shape[1], node.eps, node.affine)
        case layers.Embedding():
            return nn.Embedding(node.count, node.features, node.padding)
        case layers.Recurrent():
            cell: Any = {"lstm": nn.LSTM, "gru": nn.GRU}.get(node.cell, nn.RNN)
            options = node.model_dump(include={"bias", "batch_first", "bidirectional", "dropout"})
            options |= {"nonlinearity": "relu"} if node.cell == "rnn_relu" else {}
            return cell(x.shape[2], node.hidden, node.layers, **options)
    assert isinstance(node, ops.Dropout)
    return ((nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)[x.rank - 3] if node.channels else nn.Dropout)(node.chance)


def _unary(node: ops.Unary, x: Tensor) -> Tensor:
    if node.function in _UNARY:
        return _UNARY[node.function](x)
    return functional.elu(x, node.alpha) if node.function == "elu" else functional.leaky_relu(x, node.alpha)


def _pool(node: layers.Pool, x: Tensor) -> Tensor:
    options = {"count_include_pad": node.count_padding} if node.function == "avg" else {}
    pool = getattr(functional, f"{node.function}_pool{len(node.kernel)}d")
    return pool(x, node.kernel, node.stride, node.padding, **options)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "unary": _unary,
    "pool": _pool,
    "pick": lambda node, results: results[node.index],
    "binary": lambda node, a, b: getattr(torch, node.function)(a, b),
    "where": lambda node, condition, a, b: torch.where(condition, a, b),
    "cast": lambda node, x: x.to(getattr(torch, node.dtype)),
    "softmax": lambda node, x: (torch.log_softmax if node.log else torch.softmax)(x, node.axis),
    "reduce": lambda node, x: getattr(torch, node.function)(x, node.axes, keepdim=True),
    "reshape": lambda node, x: x.reshape(node.shape),
    "expand": lambda node, x, *rows: x.expand([rows[0].size(0) if rows and n == -1 else n for n in node.shape]),
    "permute": lambda node, x: x.permute(node.axes),
    "slice": lambda node, x: x[(*[slice(None)] * node.axis, slice(node.start, node.stop, node.step))],
    "gather": lambda node, x, index: torch.gather(x, node.axis, index % x.size(node.axis)),
    "concat": lambda node, *parts: torch.cat(parts, node.axis),
    "matmul": lambda node, a, b: torch.matmul(a, b),
    "pad": lambda node, x: functional.pad(x, node.widths, node.mode, node.fill),
}


class _Uninitialised(TorchFunctionMode):
    """Skips random initialisation, which would take time and disturb another thread's seeded training."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def build(graph: Graph, weights: Weights) -> Network:
    """The model in eval mode on the CPU, with its own copy of the weights."""
    check_layout(layout(weights), graph.tensors)
    with _Uninitialised():
        network = Network(graph)
    network.load_state_dict(weights)
    return network.eval()
