"""The valuation's entry point."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from trainer import metrics
from trainer.valuation.result import Valuation, to_shares
from trainer.valuation.scoring import Readout, score
from trainer.valuation.shapley import exact_shapley


def value_sellers(
    model: nn.Module,
    updates: Sequence[Mapping[str, Any]],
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
) -> Valuation:
    """Shapley values of the game in which a coalition's model is `model` plus the weighted mean of its updates."""
    n, start, mixed = len(updates), model.state_dict(), copy.deepcopy(model)

    def utility(members: tuple[int, ...]) -> float:
        state = {name: tensor.clone() for name, tensor in start.items()}
        total = sum(float(weights[i]) for i in members)
        for i in members if total else ():
            for name, delta in updates[i].items():
                if state[name].is_floating_point():
                    state[name] += torch.as_tensor(delta) * (float(weights[i]) / total)
        mixed.load_state_dict(state)
        return metrics.named(metric).signed(score(mixed, x, y, metric, readout, device).value)

    if n <= 8 or method == "exact":
        values = exact_shapley(n, utility)
        return Valuation(values, to_shares(values), np.zeros(n), np.zeros(n), 2**n, True, False)
    rng, gains = np.random.default_rng(seed), np.zeros((16, n))
    for gain in gains:
        order = rng.permutation(n)
        gain[order] = np.diff([utility(tuple(order[:size])) for size in range(n + 1)])
    values, stderr = gains.mean(0), gains.std(0, ddof=1) / 4
    share_stderr = stderr / (np.maximum(values, 0).sum() or 1)
    capped = bool(2 * share_stderr.max() > tolerance)
    return Valuation(values, to_shares(values), stderr, share_stderr, 16 * (n + 1), False, capped)
