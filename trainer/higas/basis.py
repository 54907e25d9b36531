"""A party's columns, expanded into linear splines and whitened. A linear model on them is an additive model."""

from typing import Annotated, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from trainer.base.schema import Schema

KNOTS = (1 / 3, 2 / 3)  # quantiles
ROWS_A_COLUMN = 10
MIN_VARIANCE = 1e-6  # a direction with less variance than this holds only rounding

Array = Annotated[np.ndarray, PlainValidator(lambda cells: np.array(cells, float)), PlainSerializer(np.ndarray.tolist)]


class Basis(Schema):
    """A map from raw columns to ones that, on the rows of the fit, have mean 0 and variance 1 and are uncorrelated."""

    limits: Array  # inputs are clipped to these, since a value far outside the fitted range is a faulty reading
    knots: Array  # one row a quantile, for the leading columns that are expanded
    centre: Array
    matrix: Array

    @classmethod
    def fit(cls, raw: np.ndarray, curved: int, most: int, turn: np.random.Generator | None = None) -> Self:
        """Fit a basis of at most `most` columns, with knots in the first `curved` columns of `raw`.

        With the generator `turn`, the result is rotated at random, so that no column can be traced to a raw one.
        """
        (low, high), knots = np.quantile(raw, [0, 1], axis=0), np.quantile(raw[:, :curved], KNOTS, axis=0)
        bent = _bend(raw, knots)
        centre, spread = bent.mean(0), np.where(np.ptp(bent, axis=0), bent.std(0), np.inf)
        standard = (bent - centre) / spread
        variances, directions = np.linalg.eigh(standard.T @ standard / len(raw))
        kept = np.flatnonzero(variances > MIN_VARIANCE)[::-1][: min(most, len(raw) // ROWS_A_COLUMN)]
        matrix = directions[:, kept] / np.sqrt(variances[kept]) / spread[:, None]
        if turn:
            mixing, signs = np.linalg.qr(turn.normal(size=(len(kept), len(kept))))
            matrix = matrix @ (mixing * np.sign(np.diag(signs)))
        return cls(limits=np.array([2 * low - high, 2 * high - low]), knots=knots, centre=centre, matrix=matrix)

    def apply(self, raw: np.ndarray) -> np.ndarray:
        """Map raw rows to the basis, clipping values far outside the range of the fit."""
        return (_bend(np.clip(raw, *self.limits), self.knots) - self.centre) @ self.matrix


def _bend(raw: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The raw columns, followed by a hinge max(x - knot, 0) for each knot."""
    return np.hstack([raw, *(np.maximum(raw[:, : len(row)] - row, 0) for row in knots)])
