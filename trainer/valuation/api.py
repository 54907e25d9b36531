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
from trainer.valuation.utility import Utility, job_runner

METHODS = ("afs", "tmc", "exact")
MAX_EVALUATIONS = 1 << 16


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
    max_evaluations: int = MAX_EVALUATIONS,
) -> Valuation:
    """Work out how much each seller's update adds to a model's score, as its Shapley value.

    A coalition S of the n sellers has the utility v(S): the score on (x, y), signed so that higher is better, of

        model + sum(weights[i] * updates[i] for i in S) / sum(weights[i] for i in S)

    The empty coalition has the starting model's score. Seller i's value is its mean gain on joining the others:

        value[i] = sum over S without i of (v(S + {i}) - v(S)) / (n * comb(n - 1, len(S)))

    Args:
        model: Holds the starting weights. It is copied, and left unchanged.
        updates: For each seller, a dict from state dict name to change. A name that is left out does not change.
        weights: For each seller, its weight in the mean, usually its number of samples.
        x: The validation inputs.
        y: The validation targets: class numbers from 0, or a column for each of the model's outputs.
        metric: "accuracy", "log_loss", "rmse", "mae", "wape" or "smape".
        tolerance: The largest error wanted in any share. It holds with 95% confidence unless the result is `capped`.
        seed: Fixes the random draws.
        device: "cpu" or "cuda".
        scheduler: The address of a Dask cluster that does the scoring, or None to score here.
        method: "afs" (enumerates when that is cheap, else samples), "tmc" (truncated Monte-Carlo) or "exact".
        readout: Maps a regression model's output to the units of y.
        max_evaluations: A cap on the work, in passes of one model over the validation set.

    Returns:
        The values, the shares of pay that follow from them, and the standard errors of both.

    Raises:
        InputError: An argument is malformed.
        NotFinite: Some coalition's model gives an output that is not finite.

    Example:
        The truth is y = 2x and the model starts at y = 0. One seller finds the slope, and the other changes nothing.

        >>> import torch
        >>> model = torch.nn.Linear(1, 1, bias=False)
        >>> _ = torch.nn.init.zeros_(model.weight)
        >>> updates = [{"weight": torch.tensor([[2.0]])}, {}]
        >>> found = value_sellers(model, updates, [100, 100], torch.ones(4, 1), [2.0] * 4, metric="mae")
        >>> found.values.tolist(), found.shares.tolist()
        ([1.5, -0.5], [1.0, 0.0])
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
    max_evaluations: int = MAX_EVALUATIONS,
) -> Valuation:
    """Like `value_sellers`, for a `Game` that the caller has built and also uses for other scores."""
    weights = _checked_weights(weights, game.sellers)
    if method not in METHODS:
        raise InputError(f"{method!r} is not a valuation method; use one of {', '.join(METHODS)}")
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < 1:
        raise InputError(f"the tolerance is {tolerance!r}; give the largest error wanted in a share, such as 0.005")
    if not all(isinstance(number, Integral) and number >= 0 for number in (seed, max_evaluations)):
        raise InputError(f"the seed is {seed!r} and max_evaluations {max_evaluations!r}; give whole numbers from 0")
    with job_runner(game, scheduler) as run_jobs:
        utility, rng = Utility(game, weights, run_jobs), np.random.default_rng(seed)
        if method == "exact" or tolerance == 0:
            return enumerate_all(utility)
        return (afs if method == "afs" else tmc)(utility, tolerance, max_evaluations, rng)


def _checked_weights(weights: Any, sellers: int) -> np.ndarray:
    if sellers == 0:
        raise InputError("there are no updates; give one for each seller")
    checked = finite_tensor(weights, "the list of weights").cpu().double().numpy()
    if checked.shape != (sellers,):
        raise InputError(f"there are {sellers} updates and weights of shape {checked.shape}; give each update a weight")
    if checked.min() < 0 or not 0 < checked.sum() < math.inf:
        raise InputError("the weights are negative or all zero; give each seller's number of samples")
    return checked
