"""Which rows and coalitions are drawn. It depends on the seed, the sizes and the targets, never on a score."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

_MOST_LISTED = 1 << 17  # a stratum with more pairs is drawn with replacement
_GOLDEN = (5**0.5 - 1) / 2
_SINGLE_SIZES = 10  # larger sizes share strata


def deal(keys: np.ndarray, slices: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Row numbers in random slices that each hold the same spread of keys: of classes, or of targets.

    A slice's rows at even places, and those at odd places, are each a slice of half the size in the same way.
    """
    order = rng.permutation(len(keys))
    order = order[np.argsort(keys[order], kind="stable")]
    hands = np.pad(order, (0, -len(order) % (2 * slices)), constant_values=-1).reshape(-1, 2 * slices)
    return [rows[rows >= 0] for rows in rng.permuted(hands, axis=1).reshape(-1, slices).T]


def _unrank(ranks: np.ndarray, n: int, size: int) -> np.ndarray:
    """The coalitions of one size at these places in colexicographic order."""
    members, left = np.zeros((ranks.size, n), bool), ranks.flatten()
    for count in range(size, 0, -1):
        below = np.array([math.comb(seller, count) for seller in range(n)])
        highest = below.searchsorted(left, "right") - 1
        members[np.arange(len(left)), highest] = True
        left -= below[highest]
    return members.reshape(*ranks.shape, n)


@dataclass
class Stratum:
    """Pairs of a coalition and its complement, where the smaller of the two has one of `sizes`.

    A seller's value is an n-th of the whole gain plus, for each stratum, `weight` times the mean over its pairs of
    (v(smaller) - v(larger)) * (1 if the seller is in the smaller, else 0, less size / n).
    """

    n: int
    sizes: np.ndarray
    rng: np.random.Generator

    def __post_init__(self) -> None:
        weights = self.n / (self.sizes * (self.n - self.sizes)) / np.where(2 * self.sizes == self.n, 2, 1)
        self.weight, self.chances = weights.sum(), weights / weights.sum()
        size = int(self.sizes[0])
        pairs = math.comb(self.n, size) // (2 if 2 * size == self.n else 1)
        self.pairs = pairs if len(self.sizes) == 1 and pairs <= _MOST_LISTED else math.inf
        spread = (self.chances * self.sizes * (self.n - self.sizes)).sum() / self.n**2  # of membership
        self.need = self.weight * math.sqrt(spread / self.sizes.mean())  # small coalitions weigh and vary more

    @cached_property
    def _cycle(self) -> np.ndarray:
        return self.rng.permutation(int(self.pairs))

    def _places(self, slices: range, draws: range) -> np.ndarray:
        """Each slice walks one shuffled cycle of all pairs, so it repeats none. Their starts are spread evenly."""
        starts = (np.array(slices, int) * _GOLDEN % 1 * self.pairs).astype(int)
        return (starts[:, None] + np.array(draws, int)) % int(self.pairs)

    def draw(self, slices: range, draws: range) -> np.ndarray:
        """The smaller coalition of each pair: (slices, draws, n)."""
        if self.pairs < math.inf:
            return _unrank(self._cycle[self._places(slices, draws)], self.n, int(self.sizes[0]))
        sizes = self.rng.choice(self.sizes, (len(slices), len(draws), 1), p=self.chances)
        return self.rng.permuted(np.arange(self.n) < sizes, axis=-1)

    def unevenness(self, slices: int, draws: int) -> float:
        """The variance of a mean over all slices' draws, as a part of what independent draws would give."""
        if self.pairs == math.inf:
            return 1.0
        counts = np.bincount(self._places(range(slices), range(draws)).ravel())
        return max(0.0, float(counts @ counts) / (slices * draws) - slices * draws / self.pairs)


def strata(n: int, rng: np.random.Generator) -> list[Stratum]:
    edges = [1]
    while edges[-1] <= n // 2:
        edges.append(min(edges[-1] + 1 if edges[-1] <= _SINGLE_SIZES else edges[-1] * 3 // 2, n // 2 + 1))
    return [Stratum(n, np.arange(low, high), rng.spawn(1)[0]) for low, high in pairwise(edges)]


def allot(layers: list[Stratum], pairs: int) -> np.ndarray:
    """Draws for each stratum, about `pairs` in all: by its need, but never more than it holds."""
    need = np.array([layer.need for layer in layers])
    room = np.array([layer.pairs for layer in layers], dtype=float)
    full = np.zeros(len(layers), bool)
    while not full.all():
        counts = np.where(full, room, (pairs - room[full].sum()) * need / need[~full].sum())
        if not (counts > room).any():
            return np.clip(counts.round(), 1, room).astype(int)
        full |= counts > room
    return room.astype(int)
