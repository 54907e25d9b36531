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
    Shape,
    Size,
    TensorSpec,
    Value,
    broadcast,
    need,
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
Chance = Annotated[float, Field(ge=0, lt=1)]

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

    def infer(self, *inputs: Value) -> Any:
        """The result's Value. Raises ValueError if the operation cannot take these inputs."""
        raise NotImplementedError

    def work(self, result: Value, *inputs: Value) -> int:
        """Floating-point operations for one row."""
        return max(value.size for value in (result, *inputs))

    def scratch(self, result: Value, *inputs: Value) -> int:
        """Values that it may hold for one row, besides its result."""
        return 0


class Stored(Operation):
    """A tensor of the state dict."""

    arity = (0,)
    op: Literal["stored"] = "stored"
    name: Name
    spec: TensorSpec

    def infer(self, *inputs: Value) -> Value:
        return Value(*self.spec)


class Pick(Operation):
    """One of a recurrent layer's results."""

    op: Literal["pick"] = "pick"
    index: int = Field(ge=0, le=2)

    def infer(self, *inputs: Any) -> Value:
        need(isinstance(inputs[0], tuple) and self.index < len(inputs[0]), "there is no such result")
        return inputs[0][self.index]


class Constant(Operation):
    arity = (0,)
    op: Literal["constant"] = "constant"
    shape: Shape
    dtype: Dtype
    data: str = Field(max_length=2 * MAX_CONSTANT_BYTES)  # base64 of little-endian values

    @property
    def raw(self) -> bytes:
        return base64.b64decode(self.data, validate=True)

    def array(self) -> Any:
        import numpy as np

        return np.frombuffer(self.raw, np.dtype(self.dtype).newbyteorder("<")).astype(self.dtype).reshape(self.shape)

    def infer(self, *inputs: Value) -> Value:
        need(len(self.raw) == TensorSpec(self.shape, self.dtype).nbytes, "its data does not fill its shape")
        need(self.dtype != "bool" or max(self.raw) <= 1, "its data is not of its type")
        return Value(self.shape, self.dtype)


class Unary(Operation):
    op: Literal["unary"] = "unary"
    function: UnaryName
    alpha: Real = 1.0  # of leaky_relu and elu

    def infer(self, *inputs: Value) -> Value:
        return inputs[0].floats()


class Binary(Operation):
    arity = (2,)
    op: Literal["binary"] = "binary"
    function: BinaryName

    def infer(self, *inputs: Value) -> Value:
        types = {"div": ["float32"], "pow": ["float32"], "eq": ["float32", "int64", "bool"]}
        allowed = ["bool"] if self.function.startswith("logical") else types.get(self.function, ["float32", "int64"])
        need(inputs[0].dtype == inputs[1].dtype in allowed, f"it takes two of {' or '.join(allowed)}")
        result = broadcast(*inputs)
        return replace(result, dtype="bool") if self.function in ("eq", "lt", "le") else result


class Where(Operation):
    arity = (3,)
    op: Literal["where"] = "where"

    def infer(self, *inputs: Value) -> Value:
        condition, chosen, other = inputs
        need(condition.dtype == "bool" != chosen.dtype == other.dtype, "it takes a mask and numbers of one type")
        return broadcast(chosen, other, condition)


class Cast(Operation):
    op: Literal["cast"] = "cast"
    dtype: Dtype

    def infer(self, *inputs: Value) -> Value:
        return replace(inputs[0], dtype=self.dtype)


class Softmax(Operation):
    op: Literal["softmax"] = "softmax"
    axis: Axis
    log: bool = False

    def infer(self, *inputs: Value) -> Value:
        return inputs[0].floats().within_rows(self.axis)


class Reduce(Operation):
    """Keeps the reduced axes, with size 1."""

    op: Literal["reduce"] = "reduce"
    function: Literal["sum", "mean", "amax", "amin"]
    axes: Axes

    def infer(self, *inputs: Value) -> Value:
        x = inputs[0].floats() if self.function == "mean" else inputs[0]
        need(x.dtype != "bool", "it takes numbers")
        need(0 < len(self.axes) == len(set(self.axes)), "it needs distinct axes")
        for axis in self.axes:
            x = x.resized(axis, 1)
        return x


class Reshape(Operation):
    op: Literal["reshape"] = "reshape"
    shape: BatchShape

    def infer(self, *inputs: Value) -> Value:
        x = inputs[0]
        need(self.shape.count(-1) == (x.rows is not None), MIXES_ROWS)
        if x.rows is None:
            need(math.prod(self.shape) == x.size, "the new shape holds another number of values")
            return Value(self.shape, x.dtype)
        axis = self.shape.index(-1)
        stride = math.prod(x.shape[x.rows + 1 :]) * x.run  # values from one row to the next
        before, after = math.prod(self.shape[:axis]), math.prod(self.shape[axis + 1 :])
        need(stride % after == 0 and x.size // stride % before == 0, MIXES_ROWS)
        shape = (*self.shape[:axis], x.size // (before * after), *self.shape[axis + 1 :])
        return Value(shape, x.dtype, axis, stride // after)


class Expand(Operation):
    """A first input without rows can get them from a second input, which is the model's own."""

    arity = (1, 2)
    op: Literal["expand"] = "expand"
    shape: BatchShape

    def infer(self, *inputs: Value) -> Value:
        x = inputs[0]
        rows = self.shape.index(-1) if -1 in self.shape else None
        need(self.inputs[1:] == ((0,) if x.rows is None and rows is not None else ()), "it has the wrong inputs")
        target = Value(tuple(map(abs, self.shape)), x.dtype, rows if x.rows is None else None)
        result = broadcast(x, target)
        need(x.rank == target.rank and result.batch_shape == self.shape, "its input does not fit the new shape")
        return result


class Permute(Operation):
    op: Literal["permute"] = "permute"
    axes: Axes

    def infer(self, *inputs: Value) -> Value:
        x = inputs[0]
        need(x.rank and sorted(self.axes) == list(range(x.rank)), "it must name each axis once")
        rows = None if x.rows is None else self.axes.index(x.rows)
        return replace(x, shape=tuple(x.shape[axis] for axis in self.axes), rows=rows)


class Slice(Operation):
    op: Literal["slice"] = "slice"
    axis: Axis
    start: Offset
    stop: Size
    step: Size = 1

    def infer(self, *inputs: Value) -> Value:
        x = inputs[0].within_rows(self.axis)
        need(self.start < self.stop <= x.shape[self.axis], "it is empty or out of range")
        return x.resized(self.axis, len(range(self.start, self.stop, self.step)))


class Gather(Operation):
    """torch.gather, with an index that matches the source on every other axis and wraps around."""

    arity = (2,)
    op: Literal["gather"] = "gather"
    axis: Axis

    def infer(self, *inputs: Value) -> Value:
        x, index = inputs
        fits = index.resized(self.axis, 1) == replace(x.resized(self.axis, 1), dtype="int64")
        need(fits, "its index must be int64 and match its input on the other axes")
        return replace(index, dtype=x.dtype)


class Concat(Operation):
    arity = tuple(range(1, 1025))
    op: Literal["concat"] = "concat"
    axis: Axis

    def infer(self, *inputs: Value) -> Value:
        need(len({value.resized(self.axis, 1) for value in inputs}) == 1, "its inputs do not match")
        return inputs[0].resized(self.axis, sum(value.shape[self.axis] for value in inputs))


class Matmul(Operation):
    arity = (2,)
    op: Literal["matmul"] = "matmul"

    def infer(self, *inputs: Value) -> Value:
        left, right = (value.floats() for value in inputs)
        result = broadcast(left.resized(left.rank - 1, 1), right.resized(right.rank - 2, 1))
        need(left.rank > 1 and left.shape[-1] == right.shape[-2], "the shapes of its inputs do not match")
        return result

    def work(self, result: Value, *inputs: Value) -> int:
        return 2 * result.size * inputs[0].shape[-1]

    def scratch(self, result: Value, *inputs: Value) -> int:
        """Broadcasting copies both sides."""
        return math.prod(result.shape[:-2]) * sum(math.prod(value.shape[-2:]) for value in inputs)


class Pad(Operation):
    op: Literal["pad"] = "pad"
    widths: tuple[Offset, ...] = Field(min_length=2, max_length=2 * MAX_RANK)  # as torch has them: last axis first
    mode: Literal["constant", "reflect", "replicate"] = "constant"
    fill: Real = 0.0

    def infer(self, *inputs: Value) -> Value:
        x = inputs[0].floats()
        if self.mode != "constant":
            need(len(self.widths) <= 6 and not self.fill, "it pads images only, and takes no fill")
            x.images(len(self.widths) // 2)
        need(len(self.widths) % 2 == 0 and len(self.widths) <= 2 * x.rank, "its widths do not fit its input")
        for axis, pair in enumerate(zip(self.widths[::2], self.widths[1::2], strict=True)):
            size = x.shape[-1 - axis]
            need(self.mode != "reflect" or max(pair) < size, "it reflects more than there is")
            x = x.resized(x.rank - 1 - axis, size + sum(pair)) if any(pair) else x
        return x


class Dropout(Operation):
    """Acts in training only. With `channels` it drops whole slices of the first two axes."""

    op: Literal["dropout"] = "dropout"
    chance: Chance
    channels: bool = False

    def infer(self, *inputs: Value) -> Value:
        need(not self.channels or 3 <= inputs[0].rank <= 5, "it takes 3 to 5 dimensions")
        return inputs[0].floats()
