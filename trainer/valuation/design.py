"""Chooses the rows and coalitions to draw.

The choice depends on the seed, the sizes and the targets, never on a score.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

_MAX_LISTED_PAIRS = 1 << 17  # a stratum with more pairs than this is drawn with replacement
_GOLDEN = (5**0.5 - 1) / 2
_SINGLE_SIZES = 10  # coalition sizes up to this get a stratum each; larger ones are grouped


def stratified_slices(keys: np.ndarray, slices: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Split the row indices into random slices that each have the same distribution of `keys` (classes or targets).

    Within a slice, the rows at even positions and those at odd positions are stratified in the same way.
    """
    order = rng.permutation(len(keys))
    order = order[np.argsort(keys[order], kind="stable")]
    groups = np.pad(order, (0, -len(order) % (2 * slices)), constant_values=-1).reshape(-1, 2 * slices)
    return [rows[rows >= 0] for rows in rng.permuted(groups, axis=1).reshape(-1, slices).T]


def _unrank(ranks: np.ndarray, n: int, size: int) -> np.ndarray:
    """The coalitions of one size that have these ranks in colexicographic order."""
    members, left = np.zeros((ranks.size, n), bool), ranks.flatten()
    for count in range(size, 0, -1):
        below = np.array([math.comb(seller, count) for seller in range(n)])
        highest = below.searchsorted(left, "right") - 1
        members[np.arange(len(left)), highest] = True
        left -= below[highest]
    return members.reshape(*ranks.shape, n)


@dataclass
class Stratum:
    """The pairs of a coalition and its complement in which the smaller of the two has one of `sizes`.

    A seller's value is an n-th of the whole gain plus, for each stratum, `weight` times the mean over its pairs of
    (v(smaller) - v(larger)) * (m - size / n), where m is 1 if the seller is in the smaller coalition and otherwise 0.
    """

    n: int
    sizes: np.ndarray
    rng: np.random.Generator

    def __post_init__(self) -> None:
        weights = self.n / (self.sizes * (self.n - self.sizes)) / np.where(2 * self.sizes == self.n, 2, 1)
        self.weight, self.size_probabilities = weights.sum(), weights / weights.sum()
        size = int(self.sizes[0])
        pairs = math.comb(self.n, size) // (2 if 2 * size == self.n else 1)
        self.pairs = pairs if len(self.sizes) == 1 and pairs <= _MAX_LISTED_PAIRS else math.inf
        membership_variance = (self.size_probabilities * self.sizes * (self.n - self.sizes)).sum() / self.n**2
        self.priority = self.weight * math.sqrt(membership_variance / self.sizes.mean())  # higher for small coalitions

    @cached_property
    def _cycle(self) -> np.ndarray:
        return self.rng.permutation(int(self.pairs))

    def _places(self, slices: range, draws: range) -> np.ndarray:
        """Positions in one shuffled cycle of all pairs.

        Slices start evenly spread along it, and none repeats a pair.
        """
        starts = (np.array(slices, int) * _GOLDEN % 1 * self.pairs).astype(int)
        return (starts[:, None] + np.array(draws, int)) % int(self.pairs)

    def draw(self, slices: range, draws: range) -> np.ndarray:
        """The smaller coalition of each drawn pair, as booleans of shape (slices, draws, n)."""
        if self.pairs < math.inf:
            return _unrank(self._cycle[self._places(slices, draws)], self.n, int(self.sizes[0]))
        sizes = self.rng.choice(self.sizes, (len(slices), len(draws), 1), p=self.size_probabilities)
        return self.rng.permuted(np.arange(self.n) < sizes, axis=-1)

    def unevenness(self, slices: int, draws: int) -> float:
        """The variance of a mean over all slices' draws, as a fraction of what independent draws would give."""
        if self.pairs == math.inf:
            return 1.0
        counts = np.bincount(self._places(range(slices), range(draws)).ravel())
        return max(0.0, float(counts @ counts) / (slices * draws) - slices * draws / self.pairs)


def strata(n: int, rng: np.random.Generator) -> list[Stratum]:
    """The strata that together hold every pair of a coalition of `n` sellers and its complement."""
    edges = [1]
    while edges[-1] <= n // 2:
        edges.append(min(edges[-1] + 1 if edges[-1] <= _SINGLE_SIZES else edges[-1] * 3 // 2, n // 2 + 1))
    return [Stratum(n, np.arange(low, high), rng.spawn(1)[0]) for low, high in pairwise(edges)]


def allocate_draws(all_strata: list[Stratum], pairs: int) -> np.ndarray:
    """Divide about `pairs` draws among the strata by priority: at least one each, and no more than each holds."""
    priority = np.array([stratum.priority for stratum in all_strata])
    room = np.array([stratum.pairs for stratum in all_strata], dtype=float)
    full = np.zeros(len(all_strata), bool)
    while not full.all():
        counts = np.where(full, room, (pairs - room[full].sum()) * priority / priority[~full].sum())
        if not (counts > room).any():
            return np.clip(counts.round(), 1, room).astype(int)
        full |= counts > room
    return room.astype(int)
