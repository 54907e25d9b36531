"""What a valuation returns, and how values and their errors become shares."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from trainer.base.errors import InputError

CONFIDENCE = 0.95


class NotFinite(InputError):
    """A coalition's model gave an output that is not finite. No score is substituted, as it would move money."""

    def __init__(self, sellers: tuple[int, ...]) -> None:
        super().__init__(sellers)
        self.sellers = sellers  # indices into the list of updates

    def __str__(self) -> str:
        if not self.sellers:
            return "the starting model's output is not finite; check its weights and the scale of x"
        named = ", ".join(map(str, self.sellers[:8])) + (" and others" if len(self.sellers) > 8 else "")
        return f"the model's output is not finite with update {named}; leave out or clip the one at fault"


@dataclass(frozen=True)
class Valuation:
    """The result of a valuation.

    Arrays have one entry per seller, and values are in the metric's units, signed so that higher is better.
    """

    values: np.ndarray
    shares: np.ndarray
    stderr: np.ndarray  # of the values; zero where they are exact
    share_stderr: np.ndarray
    evaluations: int  # work done, in passes of one coalition's model over the validation set
    exact: bool
    capped: bool  # the cap on work was reached before the tolerance


def to_shares(values: np.ndarray) -> np.ndarray:
    """Each seller's fraction of the sum of positive values, along the last axis. All zero if none is positive."""
    positive = np.maximum(values, 0.0)
    total = positive.sum(-1, keepdims=True)
    return positive / np.where(total > 0, total, 1.0)


def share_errors(values: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """Standard errors of the values and the shares, (2, sellers), and a 95% bound on the largest error in a share.

    Shares are clipped ratios, so the errors of the values are carried over to them by simulation, with fixed draws.
    """
    stderr = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if not stderr.any():
        return np.zeros((2, len(values))), 0.0
    factor = np.linalg.cholesky(covariance + np.eye(len(values)) * 1e-9 * stderr.max() ** 2)
    errors = to_shares(values + _normal_draws(len(values)) @ factor.T) - to_shares(values)
    largest = np.sort(np.abs(errors).max(1))
    return np.stack([stderr, np.sqrt(np.square(errors).mean(0))]), float(largest[int(CONFIDENCE * len(largest))])


@lru_cache(maxsize=4)
def _normal_draws(sellers: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1000, sellers))
