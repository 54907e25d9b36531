"""What is known of a tensor before it exists: its shape for one row, its type, and where the rows lie in it."""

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


def need(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


class TensorSpec(NamedTuple):
    shape: Shape
    dtype: Dtype = "float32"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * ITEM_BYTES[self.dtype]


@dataclass(frozen=True)
class Value:
    """In a batch of n rows, axis `rows` is n times as long, and each row takes runs of `run` places on it."""

    shape: tuple[int, ...]
    dtype: Dtype = "float32"
    rows: int | None = None
    run: int = 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(-1 if axis == self.rows else size for axis, size in enumerate(self.shape))

    def floats(self) -> Self:
        need(self.dtype == "float32", f"it takes float32 and gets {self.dtype}")
        return self

    def within_rows(self, *axes: int) -> Self:
        """Check that work along these axes stays inside one row."""
        need(all(0 <= axis < self.rank for axis in axes), f"its input has only {self.rank} dimensions")
        need(self.rows not in axes, MIXES_ROWS)
        return self

    def resized(self, axis: int, size: int) -> Self:
        self.within_rows(axis)
        return replace(self, shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def images(self, dimensions: int) -> Self:
        """Check the layout of convolutions: rows, channels, then the image's sides."""
        need(self.rank == dimensions + 2, f"it takes {dimensions + 2} dimensions and gets {self.rank}")
        return self.floats().within_rows(*range(1, self.rank))


def broadcast(*values: Value) -> Value:
    """The result of an elementwise operation, with the first value's type."""
    rank = max(value.rank for value in values)
    shapes = [(1,) * (rank - value.rank) + value.shape for value in values]
    shape = tuple(map(max, zip(*shapes, strict=True)))
    fits = all(size in (1, full) for each in shapes for size, full in zip(each, shape, strict=True))
    need(fits, "the shapes of its inputs do not match")
    places = {(v.rows + rank - v.rank, v.run, v.shape[v.rows]) for v in values if v.rows is not None}
    if not places:
        return Value(shape, values[0].dtype)
    axis, run, _ = places.pop()
    alone = all(each[axis] == 1 for each, value in zip(shapes, values, strict=True) if value.rows is None)
    need(alone and not places, MIXES_ROWS)
    return Value(shape, values[0].dtype, axis, run)
