"""Scores more and more pairs of coalitions, in stages that are fixed beforehand."""

import math
from typing import NamedTuple

import numpy as np

from trainer.valuation import design
from trainer.valuation.estimator import Analysis
from trainer.valuation.utility import Utility

_FIRST_SLICES = 12
_GROWTH = 1.2  # of the work, from one stage to the next; slices come in half steps, as they repeat no work
_LANES = 16  # of a vector register
_PAIR_COST = 150_000  # of drawing and analysing a coalition, in multiply-adds
_ROW_NOISE = 250  # the variance that one row adds to a residual, over the variance that its coalition does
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

    def __init__(self, worth: Utility, costs: Costs, rng: np.random.Generator) -> None:
        game, n = worth.game, worth.n
        self.games, self.n, self.rows, self.costs = [worth], n, game.rows, costs
        size = _LANES * max(1, round(math.sqrt(_ROW_NOISE * (costs.mix + _PAIR_COST) / costs.row) / _LANES))
        # The root of a mean is not the mean of the slices' roots.
        slices = math.ceil(self.rows / size) if game.separable and not game.judge.metric.rooted else 1
        self.slices = design.deal(game.judge.y.cpu().numpy().reshape(-1, game.rows)[0], slices, rng)
        self.strata = design.strata(n, rng)
        self.stages = self._plan()
        self.level = -1
        self.members = np.zeros((0, 0, n), bool)
        self.gaps = np.zeros((0, 0, 2))

    @property
    def stage(self) -> Stage:
        return self.stages[self.level]

    def _plan(self) -> list[Stage]:
        total, size = len(self.slices), self.rows / len(self.slices)
        each = self.costs.mix + _PAIR_COST + size * self.costs.row
        slices = float(min(total, _FIRST_SLICES))
        least = max(2 * len(self.strata), (2 * self.n + 24) / slices)
        worthwhile = min(size * self.costs.shared / each / 3, 6 * self.n)
        pairs = max(least, worthwhile)
        stages: list[Stage] = []
        counts, allotted = np.zeros(len(self.strata), int), 0.0
        while not stages or counts.sum() < 2 ** (self.n - 1) - 1:
            if pairs > allotted:
                counts, allotted = np.maximum(counts, design.allot(self.strata, round(pairs))), pairs
            drawn, memberships = round(slices), int(counts.sum()) * self.n
            if stages and (memberships > _MOST_A_SLICE or drawn * memberships > _MOST_MEMBERSHIPS):
                break
            scored = 2 * drawn * int(counts.sum())
            stages.append(Stage(drawn, counts, scored / total, scored * each + drawn * size * self.costs.shared))
            if drawn == total:  # another sweep repeats the shared work, so it adds enough pairs to be worth that
                pairs += max(pairs * (_GROWTH - 1), min(worthwhile, pairs))
            slices = min(total, slices * _GROWTH**0.5)
        return stages

    def advance(self, level: int) -> None:
        """Draws and scores all that the stages up to `level` add."""
        stage, had = self.stages[level], len(self.gaps)
        before = self.stage.counts if had else stage.counts
        if stage.slices > had:
            members, gaps = self._draw(range(had, stage.slices), 0 * before, before)
            self.members = np.concatenate([self.members, members]) if had else members
            self.gaps = np.concatenate([self.gaps, gaps]) if had else gaps
        if (stage.counts > before).any():
            members, gaps = self._draw(range(stage.slices), before, stage.counts)
            places = np.repeat(before.cumsum(), stage.counts - before)
            self.members, self.gaps = np.insert(self.members, places, members, 1), np.insert(self.gaps, places, gaps, 1)
        self.level = level

    def add_control(self, game: Utility) -> None:
        """Scores another game on the same draws, past and future. Its gaps follow along the last axis."""
        self.games.append(game)
        self.gaps = np.concatenate([self.gaps, self._gaps(game, range(len(self.gaps)), self.members)], -1)

    def _draw(self, slices: range, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        members = np.concatenate([s.draw(slices, range(first[k], last[k])) for k, s in enumerate(self.strata)], 1)
        return members, np.concatenate([self._gaps(game, slices, members) for game in self.games], -1)

    def _gaps(self, game: Utility, slices: range, members: np.ndarray) -> np.ndarray:
        totals = game.totals([self.slices[k] for k in slices], np.concatenate([members, ~members], 1))
        if len(self.slices) == 1:
            totals[..., 1] = 0  # all rows are in, so none of the error comes from them
        smaller, larger = np.split(game.signed(totals, self.rows / len(self.slices)), 2, 1)
        return smaller - larger

    def analysis(self) -> Analysis:
        return Analysis(self.strata, self.stage.counts, self.members, len(self.slices))
