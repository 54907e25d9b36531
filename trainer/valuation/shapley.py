"""Shapley's formula, and Lemma 1's bound on sampling it."""

import math
from collections.abc import Callable

import numpy as np

from trainer.base.errors import InputError

MAX_ENUMERATED = 20


def all_coalitions(n: int) -> np.ndarray:
    """(2**n, n) booleans: seller i is in coalition k when bit i of k is set."""
    if n > MAX_ENUMERATED:
        raise InputError(
            f"exact values for {n} sellers need 2^{n} scores; sample them, or value {MAX_ENUMERATED} at most"
        )
    return np.arange(2**n, dtype=np.int32)[:, None] & (1 << np.arange(n, dtype=np.int32)) > 0


def shapley_of_table(utilities: np.ndarray) -> np.ndarray:
    """Shapley values from the utility of each coalition, in the order of `all_coalitions`."""
    n = len(utilities).bit_length() - 1
    sizes = all_coalitions(n).sum(1)
    weight = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)])
    values = np.zeros(n)
    for seller in range(n):
        pairs = utilities.reshape(-1, 2, 2**seller)
        values[seller] = (weight[sizes.reshape(pairs.shape)[:, 0]] * (pairs[:, 1] - pairs[:, 0])).sum()
    return values


def exact_shapley(n: int, utility: Callable[[tuple[int, ...]], float]) -> np.ndarray:
    """Shapley values of any game. `utility` is called once for each sorted tuple of players, the empty one too."""
    utilities = np.array(
        [utility(tuple(np.flatnonzero(members).tolist())) for members in all_coalitions(n)], dtype=float
    )
    if not np.isfinite(utilities).all():
        raise InputError("a coalition's utility is not finite; check the updates and the validation rows")
    return shapley_of_table(utilities)


def hoeffding_permutations(value_range: float, error: float, alpha: float) -> int:
    """Permutations after which a value is within `error` with probability 1 - `alpha` (the paper's Lemma 1).

    `value_range` is the width of the interval that holds every marginal contribution.
    """
    if not (0 <= value_range < math.inf and error > 0 and 0 < alpha < 1):
        raise InputError("the bound needs a finite range of 0 or more, an error above 0 and alpha between 0 and 1")
    return max(1, math.ceil((value_range / error) ** 2 * math.log(2 / alpha) / 2))
