"""The default method: AFS's game, enumerated when that is cheap and sampled to a stated error when it is not."""

import numpy as np

from trainer.valuation import linearised
from trainer.valuation.estimator import Estimate
from trainer.valuation.game import mixes_of
from trainer.valuation.result import Valuation, share_errors
from trainer.valuation.sampler import Costs, Sampler
from trainer.valuation.shapley import MOST_ENUMERATED, all_coalitions, shapley_of_table
from trainer.valuation.utility import Utility

_ALWAYS_ENUMERATED = 6  # sellers
_TRIFLE = 1e9  # multiply-adds
_LONGEST_JUMP = 4
_CAUTION = 0.75  # variance falls faster than work grows, as rows and pairs run out, so a jump stops short
_FINEST = 0.003  # of one row: an accuracy that is known this well is not worth more work


def enumerate_all(worth: Utility) -> Valuation:
    return worth.result(shapley_of_table(worth(all_coalitions(worth.n))))


def afs(worth: Utility, tolerance: float, most: int, rng: np.random.Generator) -> Valuation:
    """Stops at the first stage at which no share is further than `tolerance` from the truth, with 95% confidence."""
    if worth.n <= _ALWAYS_ENUMERATED:
        return enumerate_all(worth)
    run = _Run(worth, most, rng)
    if not worth.game.stack.layers:  # every update is zero
        return worth.result(np.zeros(worth.n))
    sampler, level = run.real, 0
    while sampler is not run.real or not run.enumeration_is_cheaper(level):
        run.advance(sampler, level)
        parts = run.parts()
        values = np.sum([part.values for part in parts], 0) + run.gain / worth.n
        errors, bound = share_errors(values, np.sum([part.covariance for part in parts], 0))
        excess = (bound / tolerance) ** 2
        if excess <= 1 or errors[0].max() < _FINEST * run.grain / worth.game.rows:
            return worth.result(values, errors, capped=excess > 1)
        if run.stand_in_pays(excess):
            sampler, level = run.add_stand_in(), 0
        elif step := run.next_step(parts, excess):
            sampler, level = step
        elif run.may_enumerate:
            break
        else:
            return worth.result(values, errors, capped=True)
    return enumerate_all(worth)


class _Run:
    """A sampler of the real game and, where it pays, one of its linearised stand-in."""

    def __init__(self, worth: Utility, most: int, rng: np.random.Generator) -> None:
        game, runner = worth.game, worth.game.runner
        self.worth, self.most, self.rng = worth, most, rng
        row_cost = max(runner.row_cost, linearised.costs(game).row)  # the metric outweighs the smallest models
        self.real = Sampler(worth, Costs(row_cost, runner.shared_cost, runner.mix_cost), rng)
        self.cheap: Sampler | None = None
        self.slope = 0.0  # the multiple of the stand-in that is taken out of the real game
        self.found: dict[Sampler, Estimate] = {}
        self.may_enumerate = worth.n <= MOST_ENUMERATED and 2**worth.n <= most
        self.grain = float(game.judge.metric.counts)  # the least change in a row's loss
        ends = np.array([[False] * worth.n, [True] * worth.n])
        losses = game.losses(mixes_of(worth.widen(ends), worth.weights))
        worth.account(losses.sum(1), ends, 2 * game.rows)
        self.gain = float(np.diff(worth.signed(losses.sum(1), game.rows))[0])
        self.row_gains = (losses[1] - losses[0]) / game.judge.unit

    def _passes(self, count: int) -> float:
        """The cost of scoring this many mixes on all rows."""
        game, costs = self.worth.game, self.real.costs
        return game.rows * (costs.shared + count * (costs.row + costs.mix / game.runner.block))

    def enumeration_is_cheaper(self, level: int) -> bool:
        return self.may_enumerate and self._passes(2**self.worth.n) <= _TRIFLE + 1.25 * self.real.stages[level].cost

    def stand_in_pays(self, excess: float) -> bool:
        """Whether the work that it could save is well above its price. `excess` is variance over what is allowed."""
        game, stage = self.worth.game, self.real.stage
        passes, growth = game.sellers + 1, min(excess, _LONGEST_JUMP**2) ** _CAUTION
        return (
            self.cheap is None
            and passes * game.outputs * game.rows <= linearised.MOST_NUMBERS
            and self.worth.evaluations + passes <= self.most
            and self.real.costs.row > 3 * linearised.costs(game).row
            and stage.evaluations * (growth - 1) * game.rows * self.real.costs.row > 1.5 * self._passes(passes)
        )

    def add_stand_in(self) -> Sampler:
        game, weights = self.worth.game, self.worth.weights
        stand_in = Utility(game, weights, linearised.Linearised(game, weights))
        self.worth.scored_rows += (game.sellers + 1) * game.rows
        self.real.add_control(stand_in)
        self.found[self.real] = self._estimate_real()
        self.cheap = Sampler(stand_in, linearised.costs(game), self.rng)
        return self.cheap

    def advance(self, sampler: Sampler, level: int) -> None:
        sampler.advance(level)
        self.found[sampler] = (
            self._estimate_real() if sampler is self.real else sampler.analysis().estimate(sampler.gaps)
        )

    def _estimate_real(self) -> Estimate:
        analysis, gaps = self.real.analysis(), self.real.gaps
        if len(self.real.games) > 1:
            self.slope = analysis.slope(gaps[..., :2], gaps[..., 2:])
        found = analysis.estimate(gaps[..., :2] - self.slope * gaps[..., -2:])
        n, rows = self.worth.n, np.concatenate(self.real.slices[: len(gaps)])
        # A sample can miss rare things: the few rows that change most, or the one coalition that flips a row.
        missed = np.square(self.row_gains).mean() - np.square(self.row_gains[rows]).mean()
        floor = max(missed, self.grain / len(rows)) * (1 / len(rows) - 1 / self.worth.game.rows) / n
        floor += self.grain * np.square(analysis.share * analysis.unseen / len(rows)).max() / 4
        return Estimate(found.values, found.covariance + floor * (np.eye(n) - 1 / n))

    def parts(self) -> list[Estimate]:
        """Independent terms of the values, one for each sampler."""
        scaled = zip(self.found.values(), (1, self.slope), strict=False)
        return [Estimate(factor * found.values, factor**2 * found.covariance) for found, factor in scaled]

    def next_step(self, parts: list[Estimate], excess: float) -> tuple[Sampler, int] | None:
        """The sampler that lags most behind the cheapest way to remove the excess, and its next level."""
        variances = np.array([part.covariance.trace() for part in parts])
        costs = np.array([sampler.stage.cost for sampler in self.found])
        growths = np.sqrt(variances / costs) * np.sqrt(variances * costs).sum() * excess / variances.sum()
        for growth, sampler in sorted(zip(growths, self.found, strict=True), key=lambda pair: -pair[0]):
            done = sampler.stage.evaluations
            allowed = done + self.most - self.worth.evaluations if sampler is self.real else 4 * self.most
            wanted = min(allowed, done * min(growth**_CAUTION, _LONGEST_JUMP))
            level = max(sampler.level + 1, sum(stage.evaluations <= wanted for stage in sampler.stages) - 1)
            if growth > 1 and level < len(sampler.stages) and sampler.stages[level].evaluations <= allowed:
                return sampler, level
        return None
