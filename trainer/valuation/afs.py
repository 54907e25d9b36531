"""The default method: AFS's game, enumerated when that is cheap and sampled to a stated error when it is not."""

from collections.abc import Sequence

import numpy as np

from trainer.valuation.result import Valuation, share_errors
from trainer.valuation.sampler import Costs, Sampler
from trainer.valuation.shapley import MOST_ENUMERATED, all_coalitions, shapley_of_table
from trainer.valuation.worth import Worth

_ALWAYS_ENUMERATED = 6
_LONGEST_JUMP = 4


def enumerate_all(worth: Worth) -> Valuation:
    return worth.result(shapley_of_table(worth(all_coalitions(worth.n))))


def afs(worth: Worth, tolerance: float, most: int, rng: np.random.Generator) -> Valuation:
    n, game, runner = worth.n, worth.game, worth.game.runner
    if n <= _ALWAYS_ENUMERATED:
        return enumerate_all(worth)
    keys = game.judge.y.cpu().numpy().reshape(-1, game.rows).sum(0)
    costs = Costs(runner.row_cost, runner.shared_cost, runner.mix_cost)
    sampler = Sampler(n, keys, costs, game.separable and not game.judge.metric.rooted, rng)
    size = game.rows / len(sampler.slices)

    def scorer(slices: Sequence[np.ndarray], members: np.ndarray) -> np.ndarray:
        return worth.signed(worth.totals(slices, members), size)

    nobody, everyone = worth(np.array([[False] * n, [True] * n]))
    level = 0
    while True:
        if n <= MOST_ENUMERATED and 2**n <= min(most, 2 * sampler.stages[level].evaluations):
            return enumerate_all(worth)
        sampler.advance(level, scorer)
        found = sampler.analysis().estimate(sampler.gaps, len(sampler.slices))
        values = found.values + (everyone - nobody) / n
        errors, bound = share_errors(values, found.covariance)
        later = [k for k, s in enumerate(sampler.stages) if k > level and s.evaluations <= most]
        if bound <= tolerance or not later:
            return worth.result(values, errors, capped=bound > tolerance)
        wanted = sampler.stage.evaluations * min(_LONGEST_JUMP, (bound / tolerance) ** 2 * 0.8)
        level = max([later[0], *(k for k in later if sampler.stages[k].evaluations <= wanted)])
