"""The paper's Algorithm 3: truncated Monte-Carlo over random orders of the sellers."""

import numpy as np

from trainer.valuation.result import Valuation, share_errors
from trainer.valuation.utility import Utility

_FIRST_ORDERS = 32


def tmc(utility: Utility, tolerance: float, max_evaluations: int, rng: np.random.Generator) -> Valuation:
    """Each seller's mean gain on joining those before it in random orders, within `max_evaluations` steps.

    An order is cut short once its score is close to the full coalition's, and the remaining sellers gain nothing. That
    is a bias, which the standard errors leave out. The paper stops when the means change little; this stops at
    `tolerance`.
    """
    n, scores = utility.n, _Scores(utility)
    gains, max_orders = np.zeros((0, n)), max(2, max_evaluations // n)
    while True:
        orders = min(max(_FIRST_ORDERS, len(gains) // 4), max_orders - len(gains))
        places = rng.permuted(np.tile(np.arange(n), (orders, 1)), axis=1)
        gains = np.concatenate([gains, _scan(scores, places, tolerance)])
        errors, bound = share_errors(gains.mean(0), np.atleast_2d(np.cov(gains.T)) / len(gains))
        if bound <= tolerance or len(gains) == max_orders:
            return utility.result(gains.mean(0), errors, capped=bound > tolerance)


class _Scores:
    """Scores each coalition only once."""

    def __init__(self, utility: Utility) -> None:
        self.utility, self.known = utility, dict[bytes, float]()

    def __call__(self, members: np.ndarray) -> np.ndarray:
        keys = [packed.tobytes() for packed in np.packbits(members, axis=1)]
        new = {key: place for place, key in enumerate(keys) if key not in self.known}
        if new:
            self.known.update(zip(new, self.utility(members[list(new.values())]), strict=True))
        return np.array([self.known[key] for key in keys])


def _scan(scores: _Scores, places: np.ndarray, tolerance: float) -> np.ndarray:
    """Each seller's gain in each order. All orders advance together, so that their coalitions are batched."""
    orders, n = places.shape
    nobody, everyone = scores(np.array([[False] * n, [True] * n]))
    path = np.full((orders, n + 1), nobody)
    for size in range(1, n + 1):
        path[:, size] = path[:, size - 1]
        going = np.abs(everyone - path[:, size]) >= tolerance * abs(everyone - nobody)
        path[going, size] = scores(places[going] < size)
    return np.take_along_axis(np.diff(path), places, 1)
