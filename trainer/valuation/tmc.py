"""The paper's Algorithm 3: truncated Monte-Carlo over random orders of the sellers."""

import numpy as np

from trainer.valuation.result import Valuation, share_errors
from trainer.valuation.worth import Worth

_FIRST_ORDERS = 32


def tmc(worth: Worth, tolerance: float, most: int, rng: np.random.Generator) -> Valuation:
    """Each seller's mean gain on joining those before it.

    An order ends once its score is close to everyone's, and those still to come gain nothing. That is a bias, which
    the standard errors leave out. The paper stops when the means change little; this stops at `tolerance`.
    """
    n = worth.n
    nobody, everyone = worth(np.array([[False] * n, [True] * n]))
    close = tolerance * abs(everyone - nobody)
    gains = np.zeros((0, n))
    while True:
        affordable = int(most - worth.evaluations) // n
        orders = max(2, min(max(_FIRST_ORDERS, len(gains) // 4), affordable))
        gains = np.concatenate([gains, _scan(worth, orders, nobody, everyone, close, rng)])
        errors, bound = share_errors(gains.mean(0), np.atleast_2d(np.cov(gains.T)) / len(gains))
        if bound <= tolerance or worth.evaluations + 2 * n > most:
            return worth.result(gains.mean(0), errors, capped=bound > tolerance)


def _scan(
    worth: Worth, orders: int, nobody: float, everyone: float, close: float, rng: np.random.Generator
) -> np.ndarray:
    """The gains in new orders, (orders, sellers). All orders advance together, so that their coalitions are batched."""
    places = rng.permuted(np.tile(np.arange(worth.n), (orders, 1)), axis=1)
    scores = np.full((orders, worth.n + 1), nobody)
    for size in range(1, worth.n + 1):
        scores[:, size] = scores[:, size - 1]
        going = np.abs(everyone - scores[:, size]) >= close
        if going.any():
            scores[going, size] = worth(places[going] < size) if size < worth.n else everyone
    return np.take_along_axis(np.diff(scores), places, 1)
