"""Which rows and coalitions are drawn. It depends on the seed, the sizes and the targets, never on a score."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

_MOST_LISTED = 1 << 17  # a stratum with more pairs is drawn with replacement
_SINGLE_SIZES = 10  # larger sizes share strata


def deal(keys: np.ndarray, slices: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Row numbers in random slices that each hold the same spread of keys: of classes, or of targets."""
    order = rng.permutation(len(keys))
    order = order[np.argsort(keys[order], kind="stable")]
    hands = np.pad(order, (0, -len(order) % slices), constant_values=-1).reshape(-1, slices)
    return [np.sort(rows[rows >= 0]) for rows in rng.permuted(hands, axis=1).T]


def _unrank(ranks: np.ndarray, n: int, size: int) -> np.ndarray:
    """The coalitions of one size at these places in colexicographic order."""
    members, left = np.zeros((n, *ranks.shape), bool), np.full(ranks.shape, size)
    for seller in reversed(range(n)):
        below = np.array([math.comb(seller, k) for k in range(size + 1)])[left]
        members[seller] = ranks >= below
        ranks, left = ranks - below * members[seller], left - members[seller]
    return np.moveaxis(members, 0, -1)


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
        self.spread = (self.chances * self.sizes * (self.n - self.sizes)).sum() / self.n**2  # of membership

    @cached_property
    def _cycle(self) -> np.ndarray:
        return self.rng.permutation(int(self.pairs))

    def draw(self, starts: np.ndarray, first: int, last: int) -> np.ndarray:
        """Draws `first` to `last` of each slice: (slices, draws, n).

        A slice walks one shuffled cycle of all pairs from its own start, a number in [0, 1), so it repeats none.
        """
        if self.pairs < math.inf:
            places = (starts[:, None] * self.pairs).astype(int) + np.arange(first, last)
            return _unrank(self._cycle[places % int(self.pairs)], self.n, int(self.sizes[0]))
        sizes = self.rng.choice(self.sizes, (len(starts), last - first, 1), p=self.chances)
        return self.rng.permuted(np.arange(self.n) < sizes, axis=-1)


def strata(n: int, rng: np.random.Generator) -> list[Stratum]:
    edges = [1]
    while edges[-1] <= n // 2:
        edges.append(min(edges[-1] + 1 if edges[-1] <= _SINGLE_SIZES else edges[-1] * 3 // 2, n // 2 + 1))
    return [Stratum(n, np.arange(low, high), rng.spawn(1)[0]) for low, high in pairwise(edges)]


def allot(layers: list[Stratum], pairs: int) -> np.ndarray:
    """Draws for each stratum, about `pairs` in all. Small coalitions weigh more and vary more, so they get more."""
    need = np.array([layer.weight * math.sqrt(layer.spread) / layer.sizes.mean() ** 0.5 for layer in layers])
    room = np.array([layer.pairs for layer in layers], dtype=float)
    full = np.zeros(len(layers), bool)
    while not full.all():
        counts = np.where(full, room, (pairs - room[full].sum()) * need / need[~full].sum())
        if not (counts > room).any():
            return np.clip(counts.round(), 1, room).astype(int)
        full |= counts > room
    return room.astype(int)
