"""Builds the list of graph nodes while a model is traced.

The traced batch size is a prime that divides no other size in the model, so a shape alone shows its batch axis.
"""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from trainer.models import operations as ops
from trainer.models.graph import MAX_NODES
from trainer.models.values import MIXES_ROWS, NodeValue, TensorSpec, require

# For each torch function's name, the rule that translates a call of it into nodes. A rule gets the GraphWriter, `g`,
# and the call's arguments, with a Ref for each tensor that depends on the input or the state dict. Every other tensor
# is a constant.
RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[Any], Any]:
    """A decorator that registers a function as the rule for the torch functions with these names."""

    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@dataclass(frozen=True, eq=False)
class Ref:
    """Stands for a tensor that the graph computes."""

    index: int  # of the node that computes it; 0 is the model's input
    shape: tuple[int, ...]  # in the traced batch
    dtype: str
    name: str = ""  # in the state dict, if it is there

    @property
    def ndim(self) -> int:
        """The number of dimensions, as on a tensor."""
        return len(self.shape)


def dtype_name(dtype: torch.dtype) -> str:
    """The graph's type for a torch type: float32, int64 or bool."""
    return "bool" if dtype == torch.bool else "float32" if dtype.is_floating_point else "int64"


class GraphWriter:
    """The nodes traced so far. Its methods append nodes and return a Ref; they take Refs, tensors and numbers."""

    def __init__(self, model: nn.Module, sample: TensorSpec, batch: int) -> None:
        self.model, self.batch = model, batch
        self.nodes: list[ops.Operation] = []
        self.values: list[Any] = [NodeValue((1, *sample.shape), sample.dtype, 0)]
        self.input = self._ref(0)
        self.eval_batch_norms: set[str] = set()  # BatchNorm layers that the model keeps in eval mode
        self.function = ""  # the name of the torch call that is being translated
        self.result: Any = None  # what that call returned

    def _ref(self, index: int, name: str = "") -> Ref:
        value = self.values[index]
        value = value[0] if isinstance(value, tuple) else value
        shape = tuple(size * self.batch if axis == value.rows else size for axis, size in enumerate(value.shape))
        return Ref(index, shape, value.dtype, name)

    def add(self, kind: type[ops.Operation], *inputs: Any, **settings: Any) -> Ref:
        """Append a node of this kind. Raises ValueError if it does not fit its inputs."""
        require(len(self.nodes) < 8 * MAX_NODES, f"the model has over {MAX_NODES:,} operations")
        node = kind(inputs=tuple(self.as_ref(each).index for each in inputs), **settings)
        self.values.append(node.infer(*(self.values[index] for index in node.inputs)))
        self.nodes.append(node)
        return self._ref(len(self.nodes), node.name if isinstance(node, ops.Stored) else "")

    def as_ref(self, x: Any) -> Ref:
        """A Ref as it is, or a number or tensor as a constant node. An axis of equal values is stored once."""
        if isinstance(x, Ref):
            return x
        tensor = torch.as_tensor(x).detach()
        shape, dtype = tuple(tensor.shape), dtype_name(tensor.dtype)
        require(tensor.numel(), "it uses an empty tensor")
        for axis in range(tensor.ndim):
            if (tensor == tensor.narrow(axis, 0, 1)).all():
                tensor = tensor.narrow(axis, 0, 1)
        require(-1 not in self.batch_shape(tensor.shape), MIXES_ROWS)
        raw = tensor.to(getattr(torch, dtype)).numpy().tobytes()
        require(
            len(raw) <= ops.MAX_CONSTANT_BYTES,
            "it uses a constant too large for the graph, which must be stored with register_buffer",
        )
        return self.expand(self.add(ops.Constant, shape=tensor.shape, dtype=dtype, data=base64.b64encode(raw)), shape)

    def batch_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape with -1 for the batch axis."""
        return tuple(-1 if size % self.batch == 0 else size for size in shape)

    def reshape(self, x: Any, shape: Sequence[int]) -> Ref:
        """`x` in a new shape. Consecutive reshapes merge into one."""
        x = self.as_ref(x)
        if x.index and isinstance(source := self.nodes[x.index - 1], ops.Reshape):
            x = self._ref(source.inputs[0])
        return x if x.shape == tuple(shape) else self.add(ops.Reshape, x, shape=self.batch_shape(shape))

    def expand(self, x: Any, shape: Sequence[int]) -> Ref:
        """`x` broadcast to `shape`."""
        x = self.reshape(x, (1,) * (len(shape) - x.ndim) + tuple(x.shape))
        if x.shape == tuple(shape):
            return x
        gains_rows = -1 in self.batch_shape(shape) and -1 not in self.batch_shape(x.shape)
        require(not gains_rows or self.batch in shape, MIXES_ROWS)
        return self.add(ops.Expand, x, *[self.input] * gains_rows, shape=self.batch_shape(shape))

    def unsqueeze(self, x: Any, axis: int) -> Ref:
        """`x` with a new axis of size 1."""
        axis %= x.ndim + 1
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def permute(self, x: Any, axes: Sequence[int]) -> Ref:
        """`x` with its axes in this order."""
        axes = [axis % x.ndim for axis in axes]
        return self.as_ref(x) if axes == list(range(x.ndim)) else self.add(ops.Permute, x, axes=axes)

    def transpose(self, x: Any, dim0: int = -2, dim1: int = -1) -> Ref:
        """`x` with two axes swapped, by default the last two."""
        axes = list(range(x.ndim))
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
        return self.permute(x, axes)

    def slice(self, x: Any, axis: int, start: Any, stop: Any, step: Any = None) -> Ref:
        """`x[start:stop:step]` along one axis."""
        axis %= x.ndim
        start, stop, step = slice(start, stop, step).indices(x.shape[axis])
        if (start, stop, step) == (0, x.shape[axis], 1):
            return self.as_ref(x)
        require(start < stop, "it takes an empty slice")
        return self.add(ops.Slice, x, axis=axis, start=start, stop=stop, step=step)

    def concat(self, parts: Sequence[Any], axis: int) -> Ref:
        """The parts joined along one axis, leaving out empty ones."""
        parts = self.promoted(*(part for part in parts if 0 not in part.shape))
        return parts[0] if len(parts) == 1 else self.add(ops.Concat, *parts, axis=axis % parts[0].ndim)

    def cast(self, x: Any, dtype: str) -> Ref:
        """`x` converted to `dtype`."""
        if not isinstance(x, Ref):
            return self.as_ref(torch.as_tensor(x, dtype=getattr(torch, dtype)))
        return x if x.dtype == dtype else self.add(ops.Cast, x, dtype=dtype)

    def promoted(self, *values: Any, least: str = "bool") -> list[Ref]:
        """The values converted to the widest type among them, and at least to `least`."""
        types = [x.dtype if isinstance(x, Ref) else dtype_name(torch.as_tensor(x).dtype) for x in values]
        widest = max([*types, least], key=["bool", "int64", "float32"].index)
        return [self.cast(x, widest) for x in values]

    def unary(self, function: str, x: Any, alpha: float = 1.0) -> Ref:
        """An elementwise function of `x`, as float32."""
        return self.add(ops.Unary, self.cast(x, "float32"), function=function, alpha=alpha)

    def binary(self, function: str, a: Any, b: Any) -> Ref:
        """An elementwise function of `a` and `b`, with torch's type promotion."""
        if function.startswith("logical"):
            return self.add(ops.Binary, self.cast(a, "bool"), self.cast(b, "bool"), function=function)
        least = {"div": "float32", "pow": "float32", "eq": "bool"}.get(function, "int64")
        return self.add(ops.Binary, *self.promoted(a, b, least=least), function=function)

    def where(self, condition: Any, a: Any, b: Any) -> Ref:
        """`a` where the condition holds, and `b` elsewhere."""
        return self.add(ops.Where, self.cast(condition, "bool"), *self.promoted(a, b, least="int64"))

    def reduce(self, function: str, x: Any, dim: Any) -> Ref:
        """A reduction over `dim` (an axis, several, or None for all), which keeps those axes with size 1."""
        axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
        x = self.promoted(x, least="int64")[0]
        return self.add(ops.Reduce, x, function=function, axes=[axis % x.ndim for axis in axes])

    def dropout(self, x: Any, chance: float, channels: bool = False) -> Ref:
        """`x` with dropout in training, of whole channels if `channels` is set."""
        return self.add(ops.Dropout, x, chance=chance, channels=channels) if chance else self.as_ref(x)

    def nodes_for(self, output: Ref) -> list[dict[str, Any]]:
        """The nodes that `output` depends on, renumbered, as data for `Graph.parse`."""
        needed = {0, output.index}
        for index in range(output.index, 0, -1):
            if index in needed:
                needed.update(self.nodes[index - 1].inputs)
        numbers = {index: number for number, index in enumerate(sorted(needed))}
        kept = [self.nodes[index - 1] for index in numbers if index]
        return [vars(node) | {"inputs": [numbers[index] for index in node.inputs]} for node in kept]
