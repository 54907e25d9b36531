"""Small games, and slow, plain reference implementations of their scores and values."""

import copy
import itertools
import math

import numpy as np
import torch
from torch import nn


def random_updates(model, sellers, scale=0.1):
    state = model.state_dict()
    changes = [{name: scale * torch.randn(tensor.shape) for name, tensor in state.items()} for _ in range(sellers)]
    for update in changes:
        for name, tensor in state.items():
            if not tensor.is_floating_point():
                update[name] = torch.full_like(tensor, 3)
            elif name.endswith("running_var"):
                update[name].abs_()
    return changes


def mixed_model(model, updates, mix):
    mixed = copy.deepcopy(model).eval()
    state = {name: tensor.double() for name, tensor in model.state_dict().items()}
    for coefficient, update in zip(mix, updates, strict=True):
        state |= {name: state[name] + float(coefficient) * change.double() for name, change in update.items()}
    mixed.load_state_dict(state)
    return mixed


def plain_score(output, y, metric):
    """Signed so that higher is better."""
    if metric == "accuracy":
        return (output.argmax(1) == y).double().mean().item()
    if metric == "log_loss":
        return -nn.functional.cross_entropy(output, y).item()
    error = (output - y).abs()
    scores = {"rmse": error.square().mean().sqrt(), "mae": error.mean(), "wape": error.sum() / y.abs().sum()}
    return -(scores | {"smape": (error / (output.abs() + y.abs())).mean()})[metric].item()


@torch.no_grad()
def plain_values(model, updates, weights, x, y, metric):
    """Shapley's definition, word for word."""
    n, utility = len(updates), {}
    for members in itertools.product((0, 1), repeat=n):
        mix = np.multiply(members, weights)
        utility[members] = plain_score(mixed_model(model, updates, mix / (mix.sum() or 1))(x), y, metric)
    values = np.zeros(n)
    for members, seller in itertools.product(utility, range(n)):
        if not members[seller]:
            joined = (*members[:seller], 1, *members[seller + 1 :])
            values[seller] += (utility[joined] - utility[members]) / (n * math.comb(n - 1, sum(members)))
    return values


def federation(sellers, metric="accuracy", rows=600, hidden=16, seed=0):
    """The arguments of value_sellers. Updates lead, noisily, to the model that made y; the last leads away."""
    torch.manual_seed(seed)
    classifies = metric in ("accuracy", "log_loss")
    model, teacher = (nn.Sequential(nn.Linear(8, hidden), nn.ReLU(), nn.Linear(hidden, 4)) for _ in range(2))
    x, updates = 3 * torch.randn(rows, 8), random_updates(model, sellers, 0.3 / hidden**0.5)
    for seller, update in enumerate(updates):
        step = -0.5 if seller == sellers - 1 else 0.5 + torch.rand(())
        for name, tensor in model.state_dict().items():
            update[name] += step * (teacher.state_dict()[name] - tensor)
    y = teacher(x).detach()
    return model, updates, torch.randint(50, 150, (sellers,)).tolist(), x, y.argmax(1) if classifies else y
