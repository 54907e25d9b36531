"""A company's rows in the order of time, with its usage in units of its own level."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trainer.base.errors import InputError
from trainer.data import loading
from trainer.data.examples import Examples
from trainer.data.prediction import Model
from trainer.data.recipe import Recipe, Statistics, name_key
from trainer.data.source import Source
from trainer.data.timeline import shifted
from trainer.higas import scores

MAX_ROWS = 250_000


@dataclass(frozen=True, eq=False)
class History:
    """A company's examples, sorted by time and split into training and test rows."""

    recipe: Recipe
    statistics: Statistics
    examples: Examples

    @classmethod
    def read(cls, source: Source, recipe: Recipe, buyers: Statistics | None = None) -> "History":
        """Read a company's file, scaling it by the buyer's statistics if `buyers` gives them.

        Weather keeps the buyer's scale, so that a degree is the same to every company. Usage is scaled to the company's
        own mean.
        """
        content = loading.read(source, recipe)

        def scaled(statistics: Statistics | None) -> "History":
            prepared = loading.prepare(source, recipe, statistics, content=content)
            return cls(recipe, prepared.statistics, in_order(source, prepared.examples))

        history, split = scaled(buyers), f"{recipe.train_until:%Y-%m-%d}"
        if not history.past.any() or not history.test.any():
            raise InputError(f"{source.path} needs rows before {split} to train on and from then on to test; add some")
        if not (level := float(np.abs(history.usage[history.past]).mean())):
            raise InputError(f"{source.path} shows no usage before {split}; check the column {recipe.target!r}")
        return scaled(_at_level(buyers, recipe, level)) if buyers else history

    @cached_property
    def due(self) -> np.ndarray:
        """The time that each row forecasts."""
        return due_times(self.examples, self.recipe)

    @property
    def times(self) -> np.ndarray:
        """The time at which each row's inputs are known."""
        assert self.examples.times is not None
        return self.examples.times

    @property
    def usage(self) -> np.ndarray:
        """The true usage at each row's `due` time, in the file's units."""
        assert self.examples.truth is not None
        return self.examples.truth

    @cached_property
    def past(self) -> np.ndarray:
        """A mask of the training rows."""
        since = np.datetime64(self.recipe.train_since or "0001")
        return (self.due < np.datetime64(self.recipe.train_until)) & (self.times >= since)

    @cached_property
    def test(self) -> np.ndarray:
        """A mask of the test rows."""
        return self.times >= np.datetime64(self.recipe.train_until)

    @cached_property
    def train(self) -> Examples:
        """The training rows."""
        return take(self.examples, self.past)

    @cached_property
    def correlation(self) -> float:
        """Eq. 3: the multiple correlation of the measured inputs with the usage, on the training rows."""
        return scores.correlation(self.train.x[:, : self.recipe.numeric_inputs], self.usage[self.past])


def in_order(source: Source, examples: Examples) -> Examples:
    """Sort examples by time. Raise an error if there are too many, or if a time repeats."""
    times = loading.require_rows(source, examples).times
    assert times is not None
    if len(times) > MAX_ROWS:
        raise InputError(f"{source.path} has {len(times):,} rows and Hi-GAS takes {MAX_ROWS:,}; pass a later --since")
    if len(np.unique(times)) < len(times):
        raise InputError(f"{source.path} holds several series; keep the company's own with --where COLUMN=VALUE")
    return take(examples, np.argsort(times))


def due_times(examples: Examples, recipe: Recipe) -> np.ndarray:
    """The time that each row forecasts."""
    assert examples.times is not None and recipe.step
    return shifted(examples.times, recipe.step, recipe.horizon)


def take(examples: Examples, rows: np.ndarray | slice) -> Examples:
    """The examples that `rows` selects, with all their per-row arrays."""
    cut: dict[str, Any] = {name: each[rows] for name, each in vars(examples).items() if isinstance(each, np.ndarray)}
    return replace(examples, **cut)


def in_units(model: Model, examples: Examples) -> np.ndarray:
    """A model's forecasts in the file's units, clipped to the recipe's bounds."""
    assert examples.offset is not None
    return np.clip(model(examples.x)[:, 0].astype(np.float64) * examples.scale + examples.offset, *examples.bounds)


def _at_level(buyers: Statistics, recipe: Recipe, level: float) -> Statistics:
    """The buyer's statistics, as they would be if its mean usage were `level`."""
    names = [*recipe.numbers, *(name for name, lags in recipe.lags.items() for _ in lags)]
    usage = np.array([name_key(name) == name_key(recipe.target or "") for name in names])
    if not (theirs := abs(buyers.means[usage.argmax()])):
        raise InputError("the buyer's rows show no usage; it must publish the task again with other rows")
    factors = np.where(usage, level / theirs, 1)
    return Statistics(
        **{name: tuple(getattr(buyers, name) * factors) for name in ("means", "scales", "fills")},
        **{name: getattr(buyers, name) * level / theirs for name in ("target_mean", "target_scale")},
    )
