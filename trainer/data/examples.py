"""Rows as tensors, with what it takes to get back to the user's units."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from trainer.base.errors import InputError
from trainer.data.recipe import Recipe, Statistics, name_key

PIXEL_MAX = np.float32(255)


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows as a model's inputs `x` and targets `y`.

    For regression, `truth` is the target in the user's units, and clip(output * scale + offset, bounds) brings a
    model's output to those units. `dropped` counts the file's unused rows by reason.
    """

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

    def take(self, chosen: np.ndarray | slice) -> Self:
        """The rows that `chosen` indexes."""
        columns: Any = {name: value[chosen] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **columns)

    def tensors(self) -> dict[str, np.ndarray]:
        """Return the arrays that scoring needs. Pixels go back to bytes, which is exact and a quarter of the size."""
        arrays = {"x": self.x, "y": self.y}
        if self.x.dtype == np.float32 and self.x.min(initial=0) >= 0 and self.x.max(initial=0) <= 1:
            pixels = np.rint(self.x * PIXEL_MAX).astype(np.uint8)
            arrays["x"] = pixels if np.array_equal(pixels / PIXEL_MAX, self.x) else self.x
        if self.offset is not None and self.truth is not None:
            arrays |= {"offset": self.offset, "truth": self.truth, "scale": np.array([self.scale])}
        return arrays if self.reference is None else arrays | {"reference": self.reference}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Any], recipe: Recipe) -> Self:
        """Rebuild examples from another party's `tensors`, after checking them against the recipe."""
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


class RowSelection:
    """Which rows of a file are used, and the first reason for dropping each of the others."""

    def __init__(self, rows: int) -> None:
        self._codes = np.zeros(rows, np.uint16)
        self._reasons = [""]
        self.within_dates = np.ones(rows, bool)

    def drop(self, mask: np.ndarray, reason: str) -> None:
        """Drop the rows in `mask`. A row that was already dropped keeps its first reason."""
        if (fresh := mask & self.kept).any():
            self._codes[fresh] = len(self._reasons)
            self._reasons.append(reason)

    def drop_by_date(self, mask: np.ndarray, reason: str) -> None:
        """Drop rows that lie outside the requested dates. `predict` leaves these out of its output."""
        self.within_dates &= ~mask
        self.drop(mask, reason)

    @property
    def kept(self) -> np.ndarray:
        """A mask of the rows that are used."""
        return self._codes == 0

    def reasons(self) -> np.ndarray:
        """Return each row's reason for being dropped, or None for a row that is used."""
        return np.array([None, *self._reasons[1:]], object)[self._codes]

    def dropped(self) -> dict[str, int]:
        """Count the dropped rows by reason."""
        counts: Counter[str] = Counter()
        for reason, count in zip(self._reasons[1:], np.bincount(self._codes)[1:].tolist(), strict=True):
            counts[reason] += count
        return dict(counts)


@dataclass(frozen=True)
class PreparedRows:
    """A file after a recipe was applied: the examples, the statistics that scaled them, and the rows used."""

    examples: Examples
    statistics: Statistics
    selection: RowSelection
    notes: tuple[str, ...] = ()


def label_indices(labels: Sequence[str], among: Sequence[str]) -> np.ndarray:
    """Return each label's index in `among`, or -1 if it is not there. Labels match by `label_key`."""
    places = {label_key(label): place for place, label in enumerate(among)}
    return np.array([places.get(label_key(label), -1) for label in labels], np.int64)


def label_key(label: str) -> str:
    """Normalise a label for comparison, like `name_key`. 1 and 1.0 are one label, since spreadsheets mix them."""
    whole, _, fraction = label.replace(",", ".").partition(".")
    return whole if whole.lstrip("-").isdigit() and fraction in ("0", "00") and whole else name_key(label)


def scale_of(values: np.ndarray) -> float:
    """Return the standard deviation, or 1 if the values are constant apart from rounding errors."""
    deviation = float(values.std(dtype=np.float64))
    return deviation if deviation > 1e-9 * abs(float(values.flat[0])) else 1.0


def target_statistics(recipe: Recipe, truth: np.ndarray, reference: np.ndarray | None) -> dict[str, Any]:
    """Measure the target's fields of `Statistics`.

    A change from a reference is scaled but not centred, so that an output of 0 predicts the reference.
    """
    if recipe.classifies or recipe.scaling == "none" or not len(truth):
        return {}
    if reference is not None:
        return {"target_scale": scale_of(truth - reference)}
    return {"target_mean": float(truth.mean()), "target_scale": scale_of(truth)}


def make_examples(
    recipe: Recipe, statistics: Statistics, x: np.ndarray, truth: np.ndarray, reference: np.ndarray | None, **about: Any
) -> Examples:
    """Scale the target and pair it with the inputs `x`. `about` gives further fields of `Examples`."""
    if recipe.classifies:
        return Examples(x, truth.astype(np.int64), **about)
    offset = np.full(len(x), statistics.target_mean) if reference is None else reference
    y = ((truth - offset) / statistics.target_scale).astype(np.float32)
    return Examples(x, y, offset, statistics.target_scale, recipe.bounds.limits, truth, reference, **about)
