import numpy as np

from trainer.valuation.result import Valuation
from trainer.valuation.shapley import all_coalitions, shapley_of_table
from trainer.valuation.worth import Worth


def enumerate_all(worth: Worth) -> Valuation:
    return worth.result(shapley_of_table(worth(all_coalitions(worth.n))))


def afs(worth: Worth, tolerance: float, most: int, rng: np.random.Generator) -> Valuation:
    from trainer.valuation.tmc import tmc

    return enumerate_all(worth) if worth.n <= 10 else tmc(worth, tolerance, min(most, 2048), rng)
