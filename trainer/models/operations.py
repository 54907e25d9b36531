"""The allowed operations on plain tensors. Each works out its result's shape and its cost without torch."""

import base64
import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from trainer.base.schema import Schema
from trainer.models.values import (
    MAX_RANK,
    MAX_SIZE,
    MIXES_ROWS,
    Axis,
    Dtype,
    NodeValue,
    Shape,
    Size,
    TensorSpec,
    broadcast,
    require,
)

MAX_NODES = 4096
MAX_CONSTANT_BYTES = 2**19

NAME = r"^[A-Za-z0-9_]+(\.[A-Za-z0-9_]+){0,15}$"
MAX_NAME = 200

Name = Annotated[str, Field(max_length=MAX_NAME, pattern=NAME)]
Axes = Annotated[tuple[Axis, ...], Field(max_length=MAX_RANK)]
Offset = Annotated[int, Field(ge=0, le=MAX_SIZE)]
BatchShape = Annotated[tuple[Size | Literal[-1], ...], Field(max_length=MAX_RANK)]  # -1 is the axis of the rows
Real = Annotated[float, Field(ge=-1e38, le=1e38)]
Probability = Annotated[float, Field(ge=0, lt=1)]

UnaryName = Literal[
    "relu", "leaky_relu", "elu", "selu", "gelu", "gelu_tanh", "silu", "mish", "softplus", "hardsigmoid", "hardswish",
    "sigmoid", "tanh", "exp", "log", "sqrt", "abs", "sin", "cos", "erf", "detach",
]  # fmt: skip
BinaryName = Literal[
    "add", "sub", "mul", "div", "pow", "maximum", "minimum", "eq", "lt", "le", "logical_and", "logical_or"
]  # fmt: skip


class Operation(Schema):
    """A node of a graph. Its inputs are earlier nodes, counted from 1; 0 is the model's own input."""

    arity: ClassVar[tuple[int, ...]] = (1,)
    op: str
    inputs: tuple[Annotated[int, Field(ge=0, le=MAX_NODES)], ...] = Field((), max_length=1024)

    def infer(self, *inputs: NodeValue) -> Any:
        """The result's NodeValue. Raises ValueError if the operation cannot take these inputs."""
        raise NotImplementedError

    def flops(self, result: NodeValue, *inputs: NodeValue) -> int:
        """Floating-point operations for one row."""
        return max(value.size for value in (result, *inputs))

    def scratch(self, result: NodeValue, *inputs: NodeValue) -> int:
        """How many temporary values it may hold for one row, besides its result."""
        return 0


class Stored(Operation):
    """A tensor of the state dict."""

    arity = (0,)
    op: Literal["stored"] = "stored"
    name: Name
    spec: TensorSpec

    def infer(self, *inputs: NodeValue) -> NodeValue:
        return NodeValue(*self.spec)


class Pick(Operation):
    """One of a recurrent layer's results."""

    op: Literal["pick"] = "pick"
    index: int = Field(ge=0, le=2)

    def infer(self, *inputs: Any) -> NodeValue:
        require(isinstance(inputs[0], tuple) and self.index < len(inputs[0]), "its input has no result with this index")
        return inputs[0][self.index]


class Constant(Operation):
    """A tensor that is written into the graph itself, such as a mask."""

    arity = (0,)
    op: Literal["constant"] = "constant"
    shape: Shape
    dtype: Dtype
    data: str = Field(max_length=2 * MAX_CONSTANT_BYTES)  # base64 of little-endian values

    @property
    def raw(self) -> bytes:
        """The values as little-endian bytes."""
        return base64.b64decode(self.data, validate=True)

    def array(self) -> Any:
        """The values as a NumPy array."""
        import numpy as np

        return np.frombuffer(self.raw, np.dtype(self.dtype).newbyteorder("<")).astype(self.dtype).reshape(self.shape)

    def infer(self, *inputs: NodeValue) -> NodeValue:
        require(
            len(self.raw) == TensorSpec(self.shape, self.dtype).nbytes,
            "the length of its data does not match its shape",
        )
        require(self.dtype != "bool" or max(self.raw) <= 1, "its data holds values other than 0 and 1")
        return NodeValue(self.shape, self.dtype)


class Unary(Operation):
    """An elementwise function of one tensor."""

    op: Literal["unary"] = "unary"
    function: UnaryName
    alpha: Real = 1.0  # of leaky_relu and elu

    def infer(self, *inputs: NodeValue) -> NodeValue:
        return inputs[0].require_float()


class Binary(Operation):
    """An elementwise function of two tensors, with broadcasting."""

    arity = (2,)
    op: Literal["binary"] = "binary"
    function: BinaryName

    def infer(self, *inputs: NodeValue) -> NodeValue:
        types = {"div": ["float32"], "pow": ["float32"], "eq": ["float32", "int64", "bool"]}
        allowed = ["bool"] if self.function.startswith("logical") else types.get(self.function, ["float32", "int64"])
        require(
            inputs[0].dtype == inputs[1].dtype in allowed,
            f"it takes two inputs of the same type: {' or '.join(allowed)}",
        )
        result = broadcast(*inputs)
        return replace(result, dtype="bool") if self.function in ("eq", "lt", "le") else result


class Where(Operation):
    """torch.where: the second input where the first is true, and the third elsewhere."""

    arity = (3,)
    op: Literal["where"] = "where"

    def infer(self, *inputs: NodeValue) -> NodeValue:
        condition, chosen, other = inputs
        require(
            condition.dtype == "bool" != chosen.dtype == other.dtype,
            "it takes a bool mask and two numeric inputs of the same type",
        )
        return broadcast(chosen, other, condition)


class Cast(Operation):
    """Conversion to another type."""

    op: Literal["cast"] = "cast"
    dtype: Dtype

    def infer(self, *inputs: NodeValue) -> NodeValue:
        return replace(inputs[0], dtype=self.dtype)


class Softmax(Operation):
    """Softmax along one axis, or with `log` its logarithm."""

    op: Literal["softmax"] = "softmax"
    axis: Axis
    log: bool = False

    def infer(self, *inputs: NodeValue) -> NodeValue:
        return inputs[0].require_float().require_not_batch_axis(self.axis)


class Reduce(Operation):
    """A sum, mean, maximum or minimum over `axes`, which are kept with size 1."""

    op: Literal["reduce"] = "reduce"
    function: Literal["sum", "mean", "amax", "amin"]
    axes: Axes

    def infer(self, *inputs: NodeValue) -> NodeValue:
        x = inputs[0].require_float() if self.function == "mean" else inputs[0]
        require(x.dtype != "bool", "it takes float32 or int64 and gets bool")
        require(0 < len(self.axes) == len(set(self.axes)), "it needs distinct axes")
        for axis in self.axes:
            x = x.resized(axis, 1)
        return x


class Reshape(Operation):
    """A new shape for the same elements, in which -1 marks the batch axis."""

    op: Literal["reshape"] = "reshape"
    shape: BatchShape

    def infer(self, *inputs: NodeValue) -> NodeValue:
        x = inputs[0]
        require(self.shape.count(-1) == (x.rows is not None), MIXES_ROWS)
        if x.rows is None:
            require(math.prod(self.shape) == x.size, "the new shape has a different number of elements")
            return NodeValue(self.shape, x.dtype)
        axis = self.shape.index(-1)
        stride = math.prod(x.shape[x.rows + 1 :]) * x.run  # values from one row to the next
        before, after = math.prod(self.shape[:axis]), math.prod(self.shape[axis + 1 :])
        require(stride % after == 0 and x.size // stride % before == 0, MIXES_ROWS)
        shape = (*self.shape[:axis], x.size // (before * after), *self.shape[axis + 1 :])
        return NodeValue(shape, x.dtype, axis, stride // after)


class Expand(Operation):
    """Broadcasting to `shape`. To add the batch axis, it takes the model's input as a second input, for its length."""

    arity = (1, 2)
    op: Literal["expand"] = "expand"
    shape: BatchShape

    def infer(self, *inputs: NodeValue) -> NodeValue:
        x = inputs[0]
        rows = self.shape.index(-1) if -1 in self.shape else None
        require(
            self.inputs[1:] == ((0,) if x.rows is None and rows is not None else ()),
            "it takes the model's input as a second input when, and only when, it adds the batch axis",
        )
        target = NodeValue(tuple(map(abs, self.shape)), x.dtype, rows if x.rows is None else None)
        result = broadcast(x, target)
        require(x.rank == target.rank and result.batch_shape == self.shape, "its input does not fit the new shape")
        return result


class Permute(Operation):
    """A reordering of the axes."""

    op: Literal["permute"] = "permute"
    axes: Axes

    def infer(self, *inputs: NodeValue) -> NodeValue:
        x = inputs[0]
        require(x.rank and sorted(self.axes) == list(range(x.rank)), "it must name each axis once")
        rows = None if x.rows is None else self.axes.index(x.rows)
        return replace(x, shape=tuple(x.shape[axis] for axis in self.axes), rows=rows)


class Slice(Operation):
    """The positions start:stop:step along one axis."""

    op: Literal["slice"] = "slice"
    axis: Axis
    start: Offset
    stop: Size
    step: Size = 1

    def infer(self, *inputs: NodeValue) -> NodeValue:
        x = inputs[0].require_not_batch_axis(self.axis)
        require(self.start < self.stop <= x.shape[self.axis], "the slice is empty or out of range")
        return x.resized(self.axis, len(range(self.start, self.stop, self.step)))


class Gather(Operation):
    """torch.gather, with an index that matches the source on every other axis and wraps around."""

    arity = (2,)
    op: Literal["gather"] = "gather"
    axis: Axis

    def infer(self, *inputs: NodeValue) -> NodeValue:
        x, index = inputs
        fits = index.resized(self.axis, 1) == replace(x.resized(self.axis, 1), dtype="int64")
        require(fits, "its index must be int64 and match its input on the other axes")
        return replace(index, dtype=x.dtype)


class Concat(Operation):
    """Its inputs joined along one axis."""

    arity = tuple(range(1, 1025))
    op: Literal["concat"] = "concat"
    axis: Axis

    def infer(self, *inputs: NodeValue) -> NodeValue:
        require(
            len({value.resized(self.axis, 1) for value in inputs}) == 1,
            "its inputs differ in type, or in size on another axis",
        )
        return inputs[0].resized(self.axis, sum(value.shape[self.axis] for value in inputs))


class Matmul(Operation):
    """A matrix product over the last two axes, with the others broadcast."""

    arity = (2,)
    op: Literal["matmul"] = "matmul"

    def infer(self, *inputs: NodeValue) -> NodeValue:
        left, right = (value.require_float() for value in inputs)
        result = broadcast(left.resized(left.rank - 1, 1), right.resized(right.rank - 2, 1))
        require(left.rank > 1 and left.shape[-1] == right.shape[-2], "the shapes of its inputs do not match")
        return result

    def flops(self, result: NodeValue, *inputs: NodeValue) -> int:
        return 2 * result.size * inputs[0].shape[-1]

    def scratch(self, result: NodeValue, *inputs: NodeValue) -> int:
        """Broadcasting copies both sides."""
        return math.prod(result.shape[:-2]) * sum(math.prod(value.shape[-2:]) for value in inputs)


class Pad(Operation):
    """Padding before and after each of the last axes."""

    op: Literal["pad"] = "pad"
    widths: tuple[Offset, ...] = Field(min_length=2, max_length=2 * MAX_RANK)  # in torch's order: last axis first
    mode: Literal["constant", "reflect", "replicate"] = "constant"
    fill: Real = 0.0

    def infer(self, *inputs: NodeValue) -> NodeValue:
        x = inputs[0].require_float()
        if self.mode != "constant":
            require(
                len(self.widths) <= 6 and not self.fill,
                "reflect and replicate padding take 1 to 3 spatial axes and no fill value",
            )
            x.require_images(len(self.widths) // 2)
        require(len(self.widths) % 2 == 0 and len(self.widths) <= 2 * x.rank, "its widths do not fit its input")
        for axis, pair in enumerate(zip(self.widths[::2], self.widths[1::2], strict=True)):
            size = x.shape[-1 - axis]
            require(self.mode != "reflect" or max(pair) < size, "reflect padding must be narrower than its input")
            x = x.resized(x.rank - 1 - axis, size + sum(pair)) if any(pair) else x
        return x


class Dropout(Operation):
    """Acts in training only. With `channels` it drops whole slices of the first two axes."""

    op: Literal["dropout"] = "dropout"
    chance: Probability
    channels: bool = False

    def infer(self, *inputs: NodeValue) -> NodeValue:
        require(not self.channels or 3 <= inputs[0].rank <= 5, "it takes 3 to 5 dimensions")
        return inputs[0].require_float()
