"""What a valuation returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Valuation:
    """Arrays hold one entry a seller. Values are in the metric's units, signed so that higher is better."""

    values: np.ndarray
    shares: np.ndarray
    stderr: np.ndarray  # of the values; zero where they are exact
    share_stderr: np.ndarray
    evaluations: int  # work done, in passes of one coalition's model over the validation set
    exact: bool
    capped: bool  # the cap on work was reached before the tolerance


def to_shares(values: np.ndarray) -> np.ndarray:
    """Each seller's part of the positive values, along the last axis. All zero when nobody adds anything."""
    positive = np.maximum(values, 0.0)
    total = positive.sum(-1, keepdims=True)
    return positive / np.where(total > 0, total, 1.0)
