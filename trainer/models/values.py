"""What is known of a tensor before it exists: its shape for one row, its type, and which axis is the batch axis."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

MAX_RANK = 6
MAX_SIZE = 2**26

Dtype = Literal["float32", "int64", "bool"]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
Shape = Annotated[tuple[Size, ...], Field(max_length=MAX_RANK)]
Axis = Annotated[int, Field(ge=0, lt=MAX_RANK)]

ITEM_BYTES = {"float32": 4, "int64": 8, "bool": 1}
MIXES_ROWS = "it mixes the rows of a batch (is batch_first=True missing, or a dim wrong?)"


def require(condition: object, problem: str) -> None:
    """Raise ValueError with `problem` unless the condition holds. Callers add where in the model it happened."""
    if not condition:
        raise ValueError(problem)


class TensorSpec(NamedTuple):
    """A tensor's shape and type."""

    shape: Shape
    dtype: Dtype = "float32"

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self.size * ITEM_BYTES[self.dtype]


@dataclass(frozen=True)
class NodeValue:
    """A node's result for a batch of one row.

    `rows` is the batch axis, or None if the result is the same for every batch. With n rows that axis is n times as
    long. A reshape can merge it with other axes; each row then fills `run` consecutive positions at a time.
    """

    shape: tuple[int, ...]
    dtype: Dtype = "float32"
    rows: int | None = None
    run: int = 1

    @property
    def size(self) -> int:
        """The number of elements for one row."""
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape with -1 for the batch axis."""
        return tuple(-1 if axis == self.rows else size for axis, size in enumerate(self.shape))

    def require_float(self) -> Self:
        """This value, after checking that it is float32."""
        require(self.dtype == "float32", f"it takes float32 and gets {self.dtype}")
        return self

    def require_not_batch_axis(self, *axes: int) -> Self:
        """This value, after checking that these axes exist and that none of them is the batch axis."""
        require(all(0 <= axis < self.rank for axis in axes), f"its input has only {self.rank} dimensions")
        require(self.rows not in axes, MIXES_ROWS)
        return self

    def resized(self, axis: int, size: int) -> Self:
        """This value with a new size on `axis`, which may not be the batch axis."""
        self.require_not_batch_axis(axis)
        return replace(self, shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def require_images(self, dimensions: int) -> Self:
        """This value, after checking that it is float32 of shape (rows, channels, `dimensions` spatial axes)."""
        require(self.rank == dimensions + 2, f"it takes {dimensions + 2} dimensions and gets {self.rank}")
        return self.require_float().require_not_batch_axis(*range(1, self.rank))


def broadcast(*values: NodeValue) -> NodeValue:
    """The result of an elementwise operation, with the first value's type."""
    rank = max(value.rank for value in values)
    shapes = [(1,) * (rank - value.rank) + value.shape for value in values]
    shape = tuple(map(max, zip(*shapes, strict=True)))
    fits = all(size in (1, full) for each in shapes for size, full in zip(each, shape, strict=True))
    require(fits, "the shapes of its inputs do not match")
    places = {(v.rows + rank - v.rank, v.run, v.shape[v.rows]) for v in values if v.rows is not None}
    if not places:
        return NodeValue(shape, values[0].dtype)
    axis, run, _ = places.pop()
    alone = all(each[axis] == 1 for each, value in zip(shapes, values, strict=True) if value.rows is None)
    require(alone and not places, MIXES_ROWS)
    return NodeValue(shape, values[0].dtype, axis, run)
