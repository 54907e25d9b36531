"""A party's own columns, bent at knots and whitened, so that a model that is linear in them is an additive one."""

from typing import Annotated, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from trainer.base.schema import Schema

KNOTS = (1 / 3, 2 / 3)  # quantiles
ROWS_A_COLUMN = 10
MIN_VARIANCE = 1e-6  # a direction with less variance than this holds only rounding

Array = Annotated[np.ndarray, PlainValidator(lambda cells: np.array(cells, float)), PlainSerializer(np.ndarray.tolist)]


class Basis(Schema):
    """On the rows that it was fitted to, its columns have mean 0 and variance 1, and are uncorrelated."""

    limits: Array  # a value far outside what was seen is a fault
    knots: Array  # for the first columns
    centre: Array
    matrix: Array

    @classmethod
    def fit(cls, raw: np.ndarray, curved: int, most: int, turn: np.random.Generator | None = None) -> Self:
        """With `turn`, the columns are mixed at random, so that none can be traced to a raw one."""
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
        return (_bend(np.clip(raw, *self.limits), self.knots) - self.centre) @ self.matrix


def _bend(raw: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.hstack([raw, *(np.maximum(raw[:, : len(row)] - row, 0) for row in knots)])
