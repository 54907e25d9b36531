"""Rows as tensors, with what it takes to get back to the user's units."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from trainer.base.errors import InputError
from trainer.data.recipe import Recipe, Statistics, name_key

PIXEL_MAX = np.float32(255)


@dataclass(frozen=True, eq=False)
class Examples:
    """For regression, a prediction in the units of `truth` is clip(output * scale + offset, bounds)."""

    x: np.ndarray
    y: np.ndarray
    offset: np.ndarray | None = None
    scale: float = 1.0
    bounds: tuple[float, float] = (-math.inf, math.inf)
    truth: np.ndarray | None = None
    reference: np.ndarray | None = None
    dropped: dict[str, int] = field(default_factory=dict)
    times: np.ndarray | None = None  # each row's own time, as datetime64[s]; its target lies a horizon later
    rows: np.ndarray | None = None  # each row's position in the file, from 0

    def __len__(self) -> int:
        return len(self.x)

    def tensors(self) -> dict[str, np.ndarray]:
        """What scoring needs. Pixels go back to bytes, which is exact and a quarter of the size."""
        arrays = {"x": self.x, "y": self.y}
        if self.x.dtype == np.float32 and self.x.min(initial=0) >= 0 and self.x.max(initial=0) <= 1:
            pixels = np.rint(self.x * PIXEL_MAX).astype(np.uint8)
            arrays["x"] = pixels if np.array_equal(pixels / PIXEL_MAX, self.x) else self.x
        if self.offset is not None and self.truth is not None:
            arrays |= {"offset": self.offset, "truth": self.truth, "scale": np.array([self.scale])}
        return arrays if self.reference is None else arrays | {"reference": self.reference}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Any], recipe: Recipe) -> Self:
        """The inverse of `tensors`, for arrays from another party."""
        arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
        rows = arrays["y"].shape[:1] if "y" in arrays else ()
        if "x" in arrays and arrays["x"].dtype == np.uint8:
            arrays["x"] = arrays["x"] / PIXEL_MAX
        expected = {"x": ((*rows, *recipe.input_shape), str(recipe.input_dtype)), "y": (rows, "int64")}
        if not recipe.classifies:
            columns = ["offset", "truth", *(["reference"] if recipe.has_reference else [])]
            expected |= {"y": (rows, "float32"), "scale": ((1,), "float64")} | dict.fromkeys(columns, (rows, "float64"))
        if (
            rows in ((), (0,))
            or {name: (array.shape, array.dtype.name) for name, array in arrays.items()} != expected
            or not all(np.isfinite(array).all() for array in arrays.values())
            or (recipe.classifies and not 0 <= arrays["y"].min() <= arrays["y"].max() < recipe.outputs)
            or (recipe.inputs == "tokens" and arrays["x"].min() < 0)
            or (scale := float(arrays.pop("scale", [1.0])[0])) <= 0
        ):
            raise InputError("the validation set does not fit the task's recipe; the buyer must publish it again")
        x, y, offset, truth, reference = (arrays.get(name) for name in ("x", "y", "offset", "truth", "reference"))
        assert x is not None and y is not None
        return cls(x, y, offset, scale, recipe.bounds.limits, truth, reference)


class Selection:
    """Which rows of a file are used, and the first reason against each of the others."""

    def __init__(self, rows: int) -> None:
        self._codes = np.zeros(rows, np.uint16)
        self._reasons = [""]
        self.within_dates = np.ones(rows, bool)

    def drop(self, mask: np.ndarray, reason: str) -> None:
        if (fresh := mask & self.kept).any():
            self._codes[fresh] = len(self._reasons)
            self._reasons.append(reason)

    def drop_by_date(self, mask: np.ndarray, reason: str) -> None:
        self.within_dates &= ~mask
        self.drop(mask, reason)

    @property
    def kept(self) -> np.ndarray:
        return self._codes == 0

    def reasons(self) -> np.ndarray:
        """One for each row, None for a row that is used."""
        return np.array([None, *self._reasons[1:]], object)[self._codes]

    def dropped(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for reason, count in zip(self._reasons[1:], np.bincount(self._codes)[1:].tolist(), strict=True):
            counts[reason] += count
        return dict(counts)


@dataclass(frozen=True)
class Prepared:
    examples: Examples
    statistics: Statistics
    selection: Selection
    notes: tuple[str, ...] = ()


def positions(labels: Sequence[str], among: Sequence[str]) -> np.ndarray:
    """Each label's place `among` the recipe's, or -1. 1 and 1.0 are one label, as spreadsheets mix them."""
    places = {label_key(label): place for place, label in enumerate(among)}
    return np.array([places.get(label_key(label), -1) for label in labels], np.int64)


def label_key(label: str) -> str:
    whole, _, fraction = label.replace(",", ".").partition(".")
    return whole if whole.lstrip("-").isdigit() and fraction in ("0", "00") and whole else name_key(label)


def spread(values: np.ndarray) -> float:
    """The standard deviation, or 1 for a constant, which rounding can leave a hair above 0."""
    deviation = float(values.std(dtype=np.float64))
    return deviation if deviation > 1e-9 * abs(float(values.flat[0])) else 1.0


def measure_target(recipe: Recipe, truth: np.ndarray, reference: np.ndarray | None) -> dict[str, Any]:
    """The target's part of the statistics. A change is not centred, so that an output of 0 means the reference."""
    if recipe.classifies or recipe.scaling == "none" or not len(truth):
        return {}
    if reference is not None:
        return {"target_scale": spread(truth - reference)}
    return {"target_mean": float(truth.mean()), "target_scale": spread(truth)}


def assemble(
    recipe: Recipe, statistics: Statistics, x: np.ndarray, truth: np.ndarray, reference: np.ndarray | None, **about: Any
) -> Examples:
    if recipe.classifies:
        return Examples(x, truth.astype(np.int64), **about)
    offset = np.full(len(x), statistics.target_mean) if reference is None else reference
    y = ((truth - offset) / statistics.target_scale).astype(np.float32)
    return Examples(x, y, offset, statistics.target_scale, recipe.bounds.limits, truth, reference, **about)
