"""The valuation's entry point."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch import nn

from trainer.base.errors import InputError
from trainer.valuation.afs import afs, enumerate_all
from trainer.valuation.game import Game
from trainer.valuation.result import Valuation
from trainer.valuation.scoring import Readout, finite_tensor
from trainer.valuation.stack import Updates
from trainer.valuation.tmc import tmc
from trainer.valuation.utility import Utility, workers

METHODS = ("afs", "tmc", "exact")
MOST_EVALUATIONS = 1 << 16


def value_sellers(
    model: nn.Module,
    updates: Updates,
    weights: Any,
    x: Any,
    y: Any,
    *,
    metric: str = "accuracy",
    tolerance: float = 0.005,
    seed: int = 0,
    device: str = "cpu",
    scheduler: str | None = None,
    method: str = "afs",
    readout: Readout | None = None,
    max_evaluations: int = MOST_EVALUATIONS,
) -> Valuation:
    """Shapley values of the game in which a coalition's model is `model` plus the weighted mean of its updates.

    `updates` holds a dict of name to change for each seller, and `weights` their sample counts. A name that is left
    out does not change. `tolerance` is the largest error wanted in any share: it holds with 95% confidence unless the
    result is `capped` by `max_evaluations`. `method` is "afs", "tmc" (truncated Monte-Carlo) or "exact". `scheduler`
    is the address of a Dask cluster. The model is not changed.
    """
    game = Game(model, updates, x, y, metric=metric, readout=readout, device=device)
    return value_game(
        game,
        weights,
        tolerance=tolerance,
        seed=seed,
        scheduler=scheduler,
        method=method,
        max_evaluations=max_evaluations,
    )


def value_game(
    game: Game,
    weights: Any,
    *,
    tolerance: float = 0.005,
    seed: int = 0,
    scheduler: str | None = None,
    method: str = "afs",
    max_evaluations: int = MOST_EVALUATIONS,
) -> Valuation:
    """`value_sellers` for a game that is also wanted for other scores."""
    weights = _checked_weights(weights, game.sellers)
    if method not in METHODS:
        raise InputError(f"{method!r} is not a valuation method; use one of {', '.join(METHODS)}")
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < 1:
        raise InputError(f"the tolerance is {tolerance!r}; give the largest error wanted in a share, such as 0.005")
    if not all(isinstance(number, Integral) and number >= 0 for number in (seed, max_evaluations)):
        raise InputError(f"the seed is {seed!r} and max_evaluations {max_evaluations!r}; give whole numbers from 0")
    with workers(game, scheduler) as spread:
        worth, rng = Utility(game, weights, spread), np.random.default_rng(seed)
        if method == "exact" or tolerance == 0:
            return enumerate_all(worth)
        return (afs if method == "afs" else tmc)(worth, tolerance, max_evaluations, rng)


def _checked_weights(weights: Any, sellers: int) -> np.ndarray:
    if sellers == 0:
        raise InputError("there are no updates; give one for each seller")
    checked = finite_tensor(weights, "the list of weights").cpu().double().numpy()
    if checked.shape != (sellers,):
        raise InputError(f"there are {sellers} updates and weights of shape {checked.shape}; give one weight an update")
    if checked.min() < 0 or not 0 < checked.sum() < math.inf:
        raise InputError("the weights are negative or all zero; give each seller's number of samples")
    return checked
