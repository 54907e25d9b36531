"""A company's vertical model: the horizontal forecast, corrected by its own columns and by each station's signal.

A station's signal does not depend on the other stations. So the model without some of them is exactly the one that
would have been fitted had they never joined, and every coalition's comes from one small Gram matrix.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np

from trainer.base.schema import Schema
from trainer.data.examples import Examples
from trainer.data.recipe import Recipe
from trainer.data.timeline import cycle
from trainer.higas.basis import Array, Basis
from trainer.higas.history import History, due_times

MOST_COLUMNS = 256
BINS = {"hour": 24, "weekday": 7, "month": 12, "yearday": 12}
RIDGE = 1e-3
MAX_DEVIATIONS = 10  # a signal is clipped to this many standard deviations
BLOCK = 2**21  # forecasts made at once


class CompanyCorrection(Schema):
    """A regression of the horizontal forecast's errors on the company's own columns and calendar."""

    basis: Basis
    offset: float
    weights: Array

    @classmethod
    def fit(cls, history: History, horizontal: np.ndarray) -> Self:
        """Fit it to the training rows, given the horizontal forecast for every row."""
        raw = _raw(history.recipe, history.examples, horizontal)[history.past]
        basis = Basis.fit(raw, 1 + len(history.recipe.numbers), MOST_COLUMNS)
        errors = (history.usage - horizontal)[history.past]
        return cls(basis=basis, offset=errors.mean(), weights=errors @ basis.apply(raw) / len(raw))

    def apply(self, recipe: Recipe, examples: Examples, horizontal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the company's own forecast, not yet clipped to the recipe's bounds, and its whitened columns."""
        columns = self.basis.apply(_raw(recipe, examples, horizontal))
        return horizontal + self.offset + columns @ self.weights, columns


class StationBlend(Schema):
    """A ridge regression of the own forecast's errors on the stations' signals.

    In every method, `own` and `columns` are what `CompanyCorrection.apply` returns, and `signals` is (rows, stations),
    with NaN where a station gave none.
    """

    lines: Array  # each signal's offset and slope against the company's own forecast, and its spread about that line
    level: float  # the mean size of that forecast
    overlap: Array  # the regression of the signals' residuals on the company's columns, which is subtracted
    gram: Array  # X'X / n, where X is what then remains of the signals
    pull: Array  # X'y / n, where y is the own forecast's error

    @classmethod
    def fit(cls, usage: np.ndarray, own: np.ndarray, columns: np.ndarray, signals: np.ndarray) -> Self:
        """Compute the normal equations, from which the weights of any coalition of stations follow."""
        lines = np.zeros((3, signals.shape[1]))
        for place, signal in enumerate(signals.T):
            x, y = own[~np.isnan(signal)], signal[~np.isnan(signal)]
            slope = np.mean((x - x.mean()) * y) / (x.var() or 1)
            lines[:, place] = np.mean(y - slope * x), slope, max(np.std(y - slope * x), 1e-2)
        level = np.abs(own).mean() or 1
        extra = _extra_information(lines, level, own, signals)
        overlap = columns.T @ extra / len(own)
        extra -= columns @ overlap
        gram, pull = extra.T @ extra / len(own), (usage - own) @ extra / len(own)
        return cls(lines=lines, level=level, overlap=overlap, gram=gram, pull=pull)

    def forecasts(
        self, own: np.ndarray, columns: np.ndarray, signals: np.ndarray, coalitions: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield blocks of row numbers, each with its forecasts as (coalitions, rows).

        In each row, a coalition uses those of its stations that gave a signal.
        """
        count = signals.shape[1]
        extra = _extra_information(self.lines, self.level, own, signals) - columns @ self.overlap.reshape(
            columns.shape[1], 2 * count
        )
        bits = 1 << np.arange(count)
        present, wanted = ~np.isnan(signals) @ bits, coalitions @ bits
        patterns = np.unique(present)
        needed = np.zeros(2**count, bool)
        for pattern in patterns:
            needed[wanted & pattern] = True
        weights = np.zeros((2**count, 2 * count))
        for members in np.flatnonzero(needed[1:]) + 1:
            chosen = np.flatnonzero(members & np.tile(bits, 2))
            gram = self.gram[np.ix_(chosen, chosen)] + RIDGE * np.eye(len(chosen))
            weights[members, chosen] = np.linalg.solve(gram, self.pull[chosen])
        for pattern in patterns:
            rows, used = np.flatnonzero(present == pattern), weights[wanted & pattern]
            for block in np.array_split(rows, -(-len(rows) * len(wanted) // BLOCK)):
                yield block, own[block] + used @ extra[block].T

    def forecast(self, own: np.ndarray, columns: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """Forecast each row with all the stations that gave a signal for it."""
        result = np.empty(len(own))
        for rows, forecasts in self.forecasts(own, columns, signals, np.ones((1, signals.shape[1]), bool)):
            result[rows] = forecasts[0]
        return result


def _extra_information(lines: np.ndarray, level: float, own: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """Each signal's residual against the own forecast, then the same scaled by the load, so idle hours can differ."""
    offset, slope, spread = lines
    beyond = np.nan_to_num(np.clip((signals - offset - slope * own[:, None]) / spread, -MAX_DEVIATIONS, MAX_DEVIATIONS))
    return np.hstack([beyond, beyond * np.sqrt(np.abs(own[:, None]) / level)])


def _raw(recipe: Recipe, examples: Examples, horizontal: np.ndarray) -> np.ndarray:
    due = due_times(examples, recipe)
    bins = [
        np.eye(BINS[name])[(cycle(due, name) / (2 * np.pi) * BINS[name] + 1e-9).astype(int)] for name in recipe.calendar
    ]
    return np.column_stack([horizontal, examples.x, *bins])
