"""The default method: enumerate the coalitions when that is cheap, and otherwise sample them to a stated error."""

import numpy as np

from trainer.valuation import linearised
from trainer.valuation.estimator import ShapleyEstimate
from trainer.valuation.game import mixes_of
from trainer.valuation.result import Valuation, share_errors
from trainer.valuation.sampler import Sampler, ScoringCosts
from trainer.valuation.shapley import MAX_ENUMERATED, all_coalitions, shapley_of_table
from trainer.valuation.utility import Utility

_ALWAYS_ENUMERATED = 6  # sellers
_NEGLIGIBLE_COST = 1e9  # multiply-adds; enumeration that costs less is always chosen
_MAX_JUMP = 4  # the most that one step multiplies a sampler's work by
_GROWTH_EXPONENT = 0.75  # under 1, since variance falls faster than 1 / work once most rows or pairs are drawn
_MIN_ERROR_ROWS = 0.003  # stop once the error in accuracy is under this fraction of one row


def enumerate_all(utility: Utility) -> Valuation:
    """Exact Shapley values, from the score of every coalition."""
    return utility.result(shapley_of_table(utility(all_coalitions(utility.n))))


def afs(utility: Utility, tolerance: float, max_evaluations: int, rng: np.random.Generator) -> Valuation:
    """Shapley values, sampled in stages until every share is within `tolerance` of the truth with 95% confidence.

    It enumerates instead whenever that costs about as little. If `max_evaluations` comes first, the result is `capped`.
    """
    if utility.n <= _ALWAYS_ENUMERATED:
        return enumerate_all(utility)
    run = _SamplingRun(utility, max_evaluations, rng)
    if not utility.game.stack.stacked:  # every update is zero
        return utility.result(np.zeros(utility.n))
    sampler, level = run.real, 0
    while sampler is not run.real or not run.enumeration_is_cheaper(level):
        run.advance(sampler, level)
        parts = run.parts()
        values = np.sum([part.values for part in parts], 0) + run.gain / utility.n
        errors, bound = share_errors(values, np.sum([part.covariance for part in parts], 0))
        excess = (bound / tolerance) ** 2
        if excess <= 1 or errors[0].max() < _MIN_ERROR_ROWS * run.loss_step / utility.game.rows:
            return utility.result(values, errors, capped=excess > 1)
        if run.surrogate_saves_work(excess):
            sampler, level = run.add_surrogate(), 0
        elif step := run.next_step(parts, excess):
            sampler, level = step
        elif run.may_enumerate:
            break
        else:
            return utility.result(values, errors, capped=True)
    return enumerate_all(utility)


class _SamplingRun:
    """The state of one valuation: a sampler of the real game and, if it saves work, one of its linear surrogate."""

    def __init__(self, utility: Utility, max_evaluations: int, rng: np.random.Generator) -> None:
        game, runner = utility.game, utility.game.runner
        self.utility, self.max_evaluations, self.rng = utility, max_evaluations, rng
        row_cost = max(runner.row_cost, linearised.costs(game).row)  # the metric costs more than a tiny model
        self.real = Sampler(utility, ScoringCosts(row_cost, runner.shared_cost, runner.mix_cost), rng)
        self.surrogate_sampler: Sampler | None = None
        self.slope = 0.0  # the control variate's coefficient: the multiple of the surrogate that is subtracted
        self.found: dict[Sampler, ShapleyEstimate] = {}
        self.may_enumerate = utility.n <= MAX_ENUMERATED and 2**utility.n <= max_evaluations
        self.loss_step = float(game.targets.metric.counts)  # 1 if a row's loss is 0 or 1, else 0
        ends = np.array([[False] * utility.n, [True] * utility.n])
        losses = game.losses(mixes_of(utility.to_all_sellers(ends), utility.weights))
        utility.count_and_check(losses.sum(1), ends, 2 * game.rows)
        self.gain = float(np.diff(utility.signed(losses.sum(1), game.rows))[0])
        self.row_gains = (losses[1] - losses[0]) / game.targets.unit

    def _cost_of_passes(self, count: int) -> float:
        """The cost of scoring this many mixes on all rows."""
        game, costs = self.utility.game, self.real.costs
        return game.rows * (costs.shared + count * (costs.row + costs.mix / game.runner.block))

    def enumeration_is_cheaper(self, level: int) -> bool:
        """Whether scoring every coalition costs about as little as sampling up to stage `level`."""
        return (
            self.may_enumerate
            and self._cost_of_passes(2**self.utility.n) <= _NEGLIGIBLE_COST + 1.25 * self.real.stages[level].cost
        )

    def surrogate_saves_work(self, excess: float) -> bool:
        """Whether the surrogate could save well over what it costs. `excess` is the variance over its target."""
        game, stage = self.utility.game, self.real.stage
        passes, growth = game.sellers + 1, min(excess, _MAX_JUMP**2) ** _GROWTH_EXPONENT
        return (
            self.surrogate_sampler is None
            and passes * game.outputs * game.rows <= linearised.MAX_VALUES
            and self.utility.evaluations + passes <= self.max_evaluations
            and self.real.costs.row > 3 * linearised.costs(game).row
            and stage.evaluations * (growth - 1) * game.rows * self.real.costs.row > 1.5 * self._cost_of_passes(passes)
        )

    def add_surrogate(self) -> Sampler:
        """Build the linear surrogate, make it the real game's control variate, and return its own sampler."""
        game, weights = self.utility.game, self.utility.weights
        surrogate = Utility(game, weights, linearised.LinearisedGame(game, weights))
        self.utility.scored_rows += (game.sellers + 1) * game.rows
        self.real.add_control(surrogate)
        self.found[self.real] = self._estimate_real()
        self.surrogate_sampler = Sampler(surrogate, linearised.costs(game), self.rng)
        return self.surrogate_sampler

    def advance(self, sampler: Sampler, level: int) -> None:
        """Sample up to stage `level`, and update that sampler's estimate."""
        sampler.advance(level)
        self.found[sampler] = (
            self._estimate_real() if sampler is self.real else sampler.regression().estimate(sampler.gaps)
        )

    def _estimate_real(self) -> ShapleyEstimate:
        regression, gaps = self.real.regression(), self.real.gaps
        if len(self.real.games) > 1:
            self.slope = regression.slope(gaps[..., :2], gaps[..., 2:])
        found = regression.estimate(gaps[..., :2] - self.slope * gaps[..., -2:])
        n, rows = self.utility.n, np.concatenate(self.real.slices[: len(gaps)])
        # Put a floor under the variance for what a sample can miss: the few rows that change most, or the one
        # coalition that flips a row's prediction.
        missed = np.square(self.row_gains).mean() - np.square(self.row_gains[rows]).mean()
        floor = max(missed, self.loss_step / len(rows)) * (1 / len(rows) - 1 / self.utility.game.rows) / n
        floor += self.loss_step * np.square(regression.pair_weight * regression.unseen / len(rows)).max() / 4
        return ShapleyEstimate(found.values, found.covariance + floor * (np.eye(n) - 1 / n))

    def parts(self) -> list[ShapleyEstimate]:
        """Each sampler's estimate, scaled so that they add up to the values. Their errors are independent."""
        scaled = zip(self.found.values(), (1, self.slope), strict=False)
        return [ShapleyEstimate(factor * found.values, factor**2 * found.covariance) for found, factor in scaled]

    def next_step(self, parts: list[ShapleyEstimate], excess: float) -> tuple[Sampler, int] | None:
        """Which sampler to advance, and to which stage, or None if none can go on within the cap on work.

        The cheapest way to cut the variance by the factor `excess` gives each sampler work in proportion to the root of
        its variance times its cost. The sampler that is furthest below that goes next.
        """
        variances = np.array([part.covariance.trace() for part in parts])
        costs = np.array([sampler.stage.cost for sampler in self.found])
        growths = np.sqrt(variances / costs) * np.sqrt(variances * costs).sum() * excess / variances.sum()
        for growth, sampler in sorted(zip(growths, self.found, strict=True), key=lambda pair: -pair[0]):
            done = sampler.stage.evaluations
            left = self.max_evaluations - self.utility.evaluations
            allowed = done + left if sampler is self.real else 4 * self.max_evaluations
            wanted = min(allowed, done * min(growth**_GROWTH_EXPONENT, _MAX_JUMP))
            level = max(sampler.level + 1, sum(stage.evaluations <= wanted for stage in sampler.stages) - 1)
            if growth > 1 and level < len(sampler.stages) and sampler.stages[level].evaluations <= allowed:
                return sampler, level
        return None
