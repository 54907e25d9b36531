"""Eq. 3 and 7 to 10: how well columns go with the usage, and how well a model forecasts it."""

from typing import TypeVar

import numpy as np

from trainer.base.metrics import absolute_error, symmetric_error
from trainer.higas.records import WORST, Accuracy

Total = TypeVar("Total", float, np.ndarray)


def adjusted(explained: float, rows: int, columns: int) -> float:
    """The multiple correlation for an R² of `explained`, adjusted for the number of columns fitted to the rows."""
    free = rows - columns - 1
    return float(np.sqrt(np.clip(1 - (1 - explained) * (rows - 1) / free, 0, 1))) if free > 0 else 0.0


def correlation(columns: np.ndarray, usage: np.ndarray) -> float:
    """Eq. 3, as the adjusted multiple correlation. It has no sign, since usage falls as the temperature rises."""
    x, y = (each - each.mean(0) for each in (columns.astype(np.float64), usage.astype(np.float64)))
    if not np.ptp(usage):
        return 0.0
    weights, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-6)
    return adjusted(1 - np.square(y - x @ weights).sum() / np.square(y).sum(), len(y), rank)


def smape(forecast: np.ndarray, usage: np.ndarray) -> float:
    """SMAPE from 0 to 1, as in Eq. 8 and 9, which are half of Eq. 7."""
    return float(symmetric_error(forecast[None], usage[None]).mean())


def wape(errors: Total, usage: np.ndarray) -> Total:
    """WAPE, given the sum of a forecast's absolute errors, or one such sum for each of several forecasts."""
    return errors / (float(np.abs(usage).sum()) or 1)


def accuracy(forecast: np.ndarray, usage: np.ndarray) -> Accuracy:
    """A forecast's accuracy (Eq. 10), WAPE and R². One that is not finite gets the worst scores."""
    if not np.isfinite(forecast).all():
        return Accuracy(accuracy=0, wape=WORST, r2=-WORST)
    unexplained = np.square(forecast - usage).mean() / (usage.var() or np.square(usage).mean() or 1)
    error = min(wape(float(absolute_error(forecast[None], usage[None]).sum()), usage), WORST)
    return Accuracy(accuracy=1 - smape(forecast, usage), wape=error, r2=max(1 - unexplained, -WORST))
