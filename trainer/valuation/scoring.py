"""A validation set with its metric, and one model's score on it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.base import metrics
from trainer.base.errors import InputError


@dataclass(frozen=True)
class Readout:
    """Maps a regression model's output to the units of y: clip(output * scale + offset, bounds)."""

    scale: float = 1.0
    offset: Any = 0.0  # a number, or one for each row
    bounds: tuple[float | None, float | None] | None = None


class Score(NamedTuple):
    """A metric's value, and the standard error that comes from the choice of validation rows."""

    value: float
    stderr: float


def finite_tensor(value: Any, what: str) -> Tensor:
    """A tensor, array or list as a tensor, sharing memory where it can. Refuses NaN and infinity, naming `what`."""
    try:
        tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.require(value, None, ["C", "W"]))
    except (TypeError, ValueError):
        raise InputError(f"{what} is not an array of numbers; pass a tensor or a NumPy array") from None
    if tensor.is_floating_point() and tensor.numel() and not torch.stack(tensor.aminmax()).isfinite().all():
        raise InputError(f"{what} holds NaN or infinity; leave it out or replace those numbers")
    return tensor


class ValidationTargets:
    """The validation set's targets and metric. Turns predictions into each row's loss, and losses into scores."""

    def __init__(self, y: Any, metric: str, readout: Readout | None, device: torch.device) -> None:
        self.metric, self.readout = metrics.named(metric), readout or Readout()
        y = finite_tensor(y, "y").to(device)
        if y.ndim == 0 or y.numel() == 0:
            raise InputError("y is empty; give one target for each validation row")
        self.rows = len(y)
        y = y.reshape(self.rows, -1).T.double()
        if self.metric.classifies and (len(y) > 1 or (y != y.round()).any() or y.min() < 0):
            raise InputError(
                f"{metric} needs one class number for each row, counted from 0; pass those as y, or use rmse or mae"
            )
        self.y = y[0].long() if self.metric.classifies else y
        self.unit = y.abs().mean().item() if self.metric.relative else 1.0
        if self.unit == 0:
            raise InputError(f"{metric} divides by the size of y, which is zero in every row; use mae")
        offset = finite_tensor(self.readout.offset, "the readout's offset").to(device).double().flatten()
        if len(offset) not in (1, self.rows):
            raise InputError(
                f"the readout has {len(offset)} offsets for {self.rows} rows; give one, or one for each row"
            )
        self.offset = offset.expand(self.rows)
        self._signs = torch.ones(self.rows, 2, dtype=torch.float64, device=device)
        self._signs[1::2, 1] = -1

    def check(self, outputs: int) -> None:
        """Refuses a model whose outputs cannot be compared with y."""
        needed = max(2, int(self.y.max()) + 1) if self.metric.classifies else len(self.y)
        if outputs < needed or (outputs > needed and not self.metric.classifies):
            each = "one logit for each class" if self.metric.classifies else "one output for each column of y"
            raise InputError(f"the model gives {outputs} outputs per row where y needs {needed}; it must give {each}")

    def losses(self, predictions: Tensor, rows: Tensor) -> Tensor:
        """Each row's loss, (mixes, rows), from predictions of shape (mixes, outputs, rows) for these row indices."""
        if self.metric.classifies:
            return self.metric.per_row(
                predictions.to(torch.promote_types(predictions.dtype, torch.float)), self.y[rows]
            )
        predictions = predictions.double() * self.readout.scale + self.offset[rows]
        if any(bound is not None for bound in self.readout.bounds or ()):
            predictions = predictions.clamp(*self.readout.bounds) + predictions * 0  # type: ignore[misc]  # keeps NaN
        return self.metric.per_row(predictions, self.y[:, rows])

    def totals(self, predictions: Tensor, rows: Tensor) -> Tensor:
        """For each mix, the sum of the losses, and the sum at even positions less that at odd ones: (mixes, 2).

        The second compares two halves of the rows, from which the estimator measures the rows' noise.
        """
        return self.losses(predictions, rows).double() @ self._signs[: len(rows)]

    def metric_value(self, mean_loss: np.ndarray) -> np.ndarray:
        """The metric in its own units, from the rows' mean loss."""
        return np.sqrt(mean_loss) if self.metric.rooted else mean_loss / self.unit

    def score(self, losses: np.ndarray) -> Score:
        """The score of one model, with the standard error that comes from the choice of rows."""
        if not np.isfinite(losses).all():
            return Score(np.nan, np.nan)
        value = float(self.metric_value(losses.mean()))
        error = float(losses.std(ddof=min(1, self.rows - 1))) / self.rows**0.5
        return Score(value, error / ((2 * value or 1) if self.metric.rooted else self.unit))
