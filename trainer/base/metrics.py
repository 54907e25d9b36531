"""Scores of a model's predictions. Each is a function of the mean of a loss that is worked out row by row.

Importing this module does not import torch: the losses use only the methods of the tensors that they are given.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

from trainer.base.errors import InputError

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

MetricName = Literal["accuracy", "log_loss", "rmse", "mae", "wape", "smape"]
Number = TypeVar("Number")
Array = TypeVar("Array", "Tensor", "ndarray")


@dataclass(frozen=True)
class Metric:
    """`per_row(predictions, y)` maps (..., outputs, rows) and y, (rows,) classes or (outputs, rows), to (..., rows)."""

    per_row: Callable[[Tensor, Tensor], Tensor]
    higher_is_better: bool = False
    classifies: bool = False
    counts: bool = False  # a row's loss is 0 or 1
    rooted: bool = False  # the score is the square root of the mean
    relative: bool = False  # the mean is divided by the mean size of y

    def signed(self, value: Number) -> Number:
        """The value with its sign set so that higher is better. Its own inverse."""
        return value if self.higher_is_better else -value  # type: ignore[operator]


def _of_class(logits: Tensor, y: Tensor) -> Tensor:
    return logits.gather(-2, y.expand(*logits.shape[:-2], 1, -1)).squeeze(-2)


def _hit(logits: Tensor, y: Tensor) -> Tensor:
    """1 where the first largest logit is the class's, 0 where it is not, NaN where the logits are not finite.

    `argmax` is not vectorised and would take longer than the rest of a small model, so it only breaks ties.
    """
    without_class = logits.new_zeros(logits.shape[-2:]).scatter_(0, y[None], -math.inf)
    margin = _of_class(logits, y) - (logits + without_class).amax(-2)
    hit = margin.sign().clamp_(min=0)
    if margin.abs().amin() == 0:
        tied = margin == 0
        hit[tied] = (logits.mT[tied].argmax(-1) == y.expand_as(tied)[tied]).to(hit.dtype)
    return hit.add_(margin * 0)


def _log_loss(logits: Tensor, y: Tensor) -> Tensor:
    return logits.logsumexp(-2) - _of_class(logits, y)


def _squared(predictions: Tensor, y: Tensor) -> Tensor:
    return (predictions - y).square().mean(-2)


def absolute_error(predictions: Array, y: Array) -> Array:
    """Each row's absolute error, of which MAE and WAPE are made. It takes tensors or NumPy arrays."""
    return abs(predictions - y).mean(-2)


def symmetric_error(predictions: Array, y: Array) -> Array:
    """Each row's term of SMAPE, from 0 to 1, where 0/0 is 0. It takes tensors or NumPy arrays."""
    size = abs(predictions) + abs(y)
    return (abs(predictions - y) / (size + (size == 0))).mean(-2)


METRICS: dict[str, Metric] = {
    "accuracy": Metric(_hit, higher_is_better=True, classifies=True, counts=True),
    "log_loss": Metric(_log_loss, classifies=True),
    "rmse": Metric(_squared, rooted=True),
    "mae": Metric(absolute_error),
    "wape": Metric(absolute_error, relative=True),
    "smape": Metric(symmetric_error),
}


def named(name: str) -> Metric:
    """The metric of this name. Raises InputError if there is none."""
    if name not in METRICS:
        raise InputError(f"{name!r} is not a metric; use one of {', '.join(METRICS)}")
    return METRICS[name]
