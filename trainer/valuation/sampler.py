"""Scores more and more pairs of coalitions, in stages that are fixed beforehand."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from trainer.valuation import design
from trainer.valuation.estimator import Analysis

Scorer = Callable[[Sequence[np.ndarray], np.ndarray], np.ndarray]  # slices, (slices, k, n) -> (slices, k)

import os

FIRST_SLICES = int(os.environ.get("FS", 12))
GROWTH = 1.2
_PAIR_COST = 150_000  # of drawing and analysing a coalition, in multiply-adds
_ROW_NOISE = int(
    os.environ.get("RN", 200)
)  # how much more one row's score strays from an additive game than the whole set's, in variance
_MOST_MEMBERSHIPS, _MOST_A_SLICE = 1 << 27, 1 << 23


class Costs(NamedTuple):
    """In multiply-adds, roughly. They follow from the model's shapes alone."""

    row: float  # of one row under one mix
    shared: float  # of one row, however many mixes follow
    mix: float  # of one mix, however many rows follow


class Stage(NamedTuple):
    slices: int
    counts: np.ndarray  # pairs a slice in each stratum
    evaluations: float  # up to and including this stage
    cost: float


class Sampler:
    """Each slice of rows draws its own coalitions: a score is a mean over rows, and so is a Shapley value.

    Early stages add slices, which tames the noise of rows and coalitions alike. Later ones add pairs to every slice.
    """

    def __init__(self, n: int, keys: np.ndarray, costs: Costs, sliced: bool, rng: np.random.Generator) -> None:
        self.n, self.rows, self.costs = n, len(keys), costs
        size = max(8.0, math.sqrt(_ROW_NOISE * (costs.mix + _PAIR_COST) / costs.row))
        self.slices = design.deal(keys, max(1, int(self.rows / size)) if sliced else 1, rng)
        self.starts = rng.random((len(self.slices), n))
        self.strata = design.strata(n, rng)
        self.stages = self._plan()
        self.level = -1
        self.members = np.zeros((0, 0, n), bool)
        self.gaps = np.zeros((0, 0))

    @property
    def stage(self) -> Stage:
        return self.stages[self.level]

    def _plan(self) -> list[Stage]:
        total, size = len(self.slices), self.rows / len(self.slices)
        each = self.costs.mix + _PAIR_COST + size * self.costs.row
        slices = float(min(total, FIRST_SLICES))
        least = max(float(os.environ.get("KS", 2)) * len(self.strata), (2 * self.n + 24) / slices)
        pairs = max(least, min(size * self.costs.shared / each / float(os.environ.get("KD", 4)), 4 * self.n))
        stages: list[Stage] = []
        counts = np.zeros(len(self.strata), int)
        while not stages or counts.sum() < 2 ** (self.n - 1) - 1:
            counts = np.maximum(counts, design.allot(self.strata, round(pairs)))
            drawn, memberships = round(slices), int(counts.sum()) * self.n
            if stages and (memberships > _MOST_A_SLICE or drawn * memberships > _MOST_MEMBERSHIPS):
                break
            scored = 2 * drawn * int(counts.sum())
            stages.append(Stage(drawn, counts, scored / total, scored * each + drawn * size * self.costs.shared))
            slices, pairs = min(total, slices * GROWTH), pairs * (GROWTH if drawn == total else 1)
        return stages

    def advance(self, level: int, scorer: Scorer) -> None:
        """Draws and scores all that the stages up to `level` add."""
        stage, had = self.stages[level], len(self.gaps)
        before = self.stage.counts if had else stage.counts
        members, gaps = self._draw(slice(had, stage.slices), 0 * before, before, scorer)
        if had:
            members, gaps = np.concatenate([self.members, members]), np.concatenate([self.gaps, gaps])
        if (stage.counts > before).any():
            more_members, more_gaps = self._draw(slice(stage.slices), before, stage.counts, scorer)
            places = np.repeat(before.cumsum(), stage.counts - before)
            members, gaps = np.insert(members, places, more_members, 1), np.insert(gaps, places, more_gaps, 1)
        self.members, self.gaps, self.level = members, gaps, level

    def _draw(self, which: slice, first: np.ndarray, last: np.ndarray, scorer: Scorer) -> tuple[np.ndarray, np.ndarray]:
        starts = self.starts[which]
        drawn = [stratum.draw(starts[:, k], first[k], last[k]) for k, stratum in enumerate(self.strata)]
        members = np.concatenate(drawn, 1)
        return members, gaps_of(self.slices[which], members, scorer)

    def analysis(self) -> Analysis:
        return Analysis(self.strata, self.stage.counts, self.members)


def gaps_of(slices: Sequence[np.ndarray], members: np.ndarray, scorer: Scorer) -> np.ndarray:
    """v(coalition) - v(complement) on each slice."""
    if not len(members):
        return np.zeros(members.shape[:2])
    smaller, larger = np.split(scorer(slices, np.concatenate([members, ~members], 1)), 2, 1)
    return smaller - larger
