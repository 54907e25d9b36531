"""Scores more and more pairs of coalitions, in stages that are fixed beforehand."""

import math
from typing import NamedTuple

import numpy as np

from trainer.valuation import design
from trainer.valuation.estimator import PairRegression
from trainer.valuation.utility import Utility

_FIRST_SLICES = 12
_GROWTH = 1.2  # of the work from one stage to the next; slices grow by its root, since new ones repeat no work
_LANES = 16  # a slice's size is a multiple of this, to fill vector registers
_PAIR_COST = 150_000  # of drawing and analysing a coalition, in multiply-adds
_ROW_NOISE = 250  # the variance that one row adds to a residual, over the variance that its coalition does
_MAX_MEMBERSHIPS, _MAX_SLICE_MEMBERSHIPS = 1 << 27, 1 << 23


class ScoringCosts(NamedTuple):
    """The rough cost of scoring, in multiply-adds. It follows from the model's shapes alone, never from timing."""

    row: float  # of one row under one mix
    shared: float  # of one row, however many mixes follow
    mix: float  # of one mix, however many rows follow


class SamplingStage(NamedTuple):
    """How many slices of rows and pairs of coalitions have been drawn by the end of one stage, and at what cost."""

    slices: int
    counts: np.ndarray  # for each stratum, the pairs that each slice draws
    evaluations: float  # up to and including this stage
    cost: float  # in multiply-adds, up to and including this stage


class Sampler:
    """Draws pairs of coalitions and scores them on slices of the validation rows.

    A score is a mean over rows, and so is a Shapley value, so each slice can draw its own coalitions. Early stages add
    slices, which reduces the noise from both rows and coalitions. Later ones add pairs to every slice.
    """

    def __init__(self, utility: Utility, costs: ScoringCosts, rng: np.random.Generator) -> None:
        game, n = utility.game, utility.n
        self.games, self.n, self.rows, self.costs = [utility], n, game.rows, costs
        size = _LANES * max(1, round(math.sqrt(_ROW_NOISE * (costs.mix + _PAIR_COST) / costs.row) / _LANES))
        # RMSE is not sliced: the root of a mean is not the mean of the slices' roots.
        slices = math.ceil(self.rows / size) if game.separable and not game.targets.metric.rooted else 1
        self.slices = design.stratified_slices(game.targets.y.cpu().numpy().reshape(-1, game.rows)[0], slices, rng)
        self.strata = design.strata(n, rng)
        self.stages = self._plan()
        self.level = -1
        self.members = np.zeros((0, 0, n), bool)
        self.gaps = np.zeros((0, 0, 2))

    @property
    def stage(self) -> SamplingStage:
        """The last stage that was completed."""
        return self.stages[self.level]

    def _plan(self) -> list[SamplingStage]:
        total, size = len(self.slices), self.rows / len(self.slices)
        each = self.costs.mix + _PAIR_COST + size * self.costs.row
        slices = float(min(total, _FIRST_SLICES))
        least = max(2 * len(self.strata), (2 * self.n + 24) / slices)
        worthwhile = min(size * self.costs.shared / each / 3, 6 * self.n)
        pairs = max(least, worthwhile)
        stages: list[SamplingStage] = []
        counts, allotted = np.zeros(len(self.strata), int), 0.0
        while not stages or counts.sum() < 2 ** (self.n - 1) - 1:
            if pairs > allotted:
                counts, allotted = np.maximum(counts, design.allocate_draws(self.strata, round(pairs))), pairs
            drawn, memberships = round(slices), int(counts.sum()) * self.n
            if stages and (memberships > _MAX_SLICE_MEMBERSHIPS or drawn * memberships > _MAX_MEMBERSHIPS):
                break
            scored = 2 * drawn * int(counts.sum())
            stages.append(
                SamplingStage(drawn, counts, scored / total, scored * each + drawn * size * self.costs.shared)
            )
            if drawn == total:  # each further stage repeats the shared work, so add enough pairs to justify it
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
        """Score a control variate's game on the same draws, past and future. Its gaps are appended to `gaps`."""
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

    def regression(self) -> PairRegression:
        """The regression for the pairs drawn so far."""
        return PairRegression(self.strata, self.stage.counts, self.members, len(self.slices))
