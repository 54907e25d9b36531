"""The games on which valuation is measured: simulated federations over real data.

This module needs only torch and NumPy, so that each peer's environment can import it.
"""

import copy
import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

KINDS = ("even", "skewed", "noisy", "skewed", "even", "skewed", "noisy")  # in turn; the last seller is harmful


def mnist(folder, part):
    """The images and labels of MNIST's part `train` or `t10k`."""

    def read(name, header):
        return np.frombuffer(gzip.decompress((folder / f"mnist/{part}-{name}-ubyte.gz").read_bytes()), "u1", -1, header)

    return torch.tensor(read("images-idx3", 16).reshape(-1, 1, 28, 28)) / 255, torch.tensor(
        read("labels-idx1", 8)
    ).long()


def digits(folder):
    """MNIST's training and test sets."""
    return mnist(folder, "train"), mnist(folder, "t10k")


def windows(series, hours, target):
    """Scaled windows of a series with their next value of one column, in its standard deviations; split by time."""
    series = torch.tensor(series, dtype=torch.float32)
    spans = series.unfold(0, hours + 1, 1).mT
    spans = spans[spans.isfinite().flatten(1).all(1)]
    mean, spread = spans.mean((0, 1)), spans.std((0, 1))
    x, y = ((spans - mean) / spread)[:, :-1].contiguous(), (spans / spread)[:, -1, target, None]
    cut = len(x) * 3 // 4
    return (x[:cut], y[:cut]), (x[cut:], y[cut:])


def air(folder):
    """Six-hour windows of one Beijing station, with the next hour's PM2.5."""
    return windows(np.genfromtxt(folder / "air_beijing/Dongsi.csv.gz", delimiter=",", usecols=range(5, 14))[1:], 6, 0)


def heat(folder):
    """Six-hour windows of one substation in Niš, with the next hour's heat."""
    return windows(np.genfromtxt(folder / "heat/hourly/L4.csv", delimiter=",", usecols=range(1, 8))[1:], 6, 6)


def mlp(inputs=784, hidden=128, outputs=10):
    """An MLP with one hidden layer."""
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def cnn():
    """A CNN with two convolutions, for MNIST."""
    first, second = (nn.Sequential(nn.Conv2d(a, b, 3), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 8), (8, 16)))
    return nn.Sequential(first, second, nn.Flatten(), nn.Linear(400, 10))


class Recurrent(nn.Module):
    """An LSTM for the air data."""

    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(9, 16, batch_first=True), nn.Linear(16, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Residual(nn.Module):
    """A residual MLP with BatchNorm, for the heat data."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(42, 48), nn.Linear(48, 1)
        self.block = nn.Sequential(nn.BatchNorm1d(48), nn.GELU(), nn.Linear(48, 48))

    def forward(self, x):
        x = self.stem(x.view(len(x), -1))
        return self.head(x + self.block(x))


class Attending(nn.Module):
    """A one-layer transformer, for MNIST."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(196, 16), nn.Linear(64, 10)
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)

    def forward(self, x):
        return self.head(self.encoder(self.embed(x.view(-1, 4, 196))).flatten(1))


@dataclass(frozen=True)
class Case:
    """The model, data, metric and training of one game."""

    model: Callable[[], nn.Module]
    data: Callable
    metric: str
    sellers: int
    rows: int = 10_000  # of validation, at most
    rate: float = 0.1
    rounds: int = 5
    head_start: int = 0  # rows on which the buyer has already trained the model
    samples: int = 1000  # a seller has half to one and a half times this many rows


CASES = {
    "mlp": Case(mlp, digits, "accuracy", 16),
    "cnn": Case(cnn, digits, "accuracy", 12),
    "late-round": Case(mlp, digits, "accuracy", 12, rounds=1, head_start=3000),
    "air-rmse": Case(lambda: mlp(54, 64, 1), air, "rmse", 12, rate=0.01),
    # The estimator was tuned on the four games above. These three are held out.
    "lstm-mae": Case(Recurrent, air, "mae", 10, rate=0.05),
    "residual-wape": Case(Residual, heat, "wape", 12, rate=0.01),
    "attention-log-loss": Case(Attending, digits, "log_loss", 11, rows=4000, rate=0.05),
    # The estimator was tuned on these two as well.
    "linear-smape": Case(lambda: nn.Sequential(nn.Flatten(), nn.Linear(42, 1)), heat, "smape", 14, rate=0.01),
    "lstm-rmse": Case(Recurrent, air, "rmse", 10, rate=0.05),
}


def seller_rows(kind, x, y, samples, generator):
    """Rows that are spoilt in the way that `kind` names."""
    classifies = not y.is_floating_point()
    chances = torch.ones(len(x))
    if kind == "skewed":
        group = y if classifies else y[:, 0].argsort().argsort() * 10 // len(y)
        chances += 15 * torch.isin(group, torch.randperm(10, generator=generator)[:2])
    count = int(torch.randint(samples // 2, samples * 3 // 2, (), generator=generator))
    rows = torch.multinomial(chances, count, generator=generator)
    x, y = x[rows], y[rows]
    if kind == "noisy":
        x = x + torch.randn(x.shape, generator=generator) * (0.2 + 0.6 * torch.rand((), generator=generator))
    if kind == "harmful":
        y = 9 - y if classifies else 2 * y.mean() - y
    return x, y


def train(model, x, y, rate):
    """Train in place for one epoch of plain SGD."""
    loss = functional.mse_loss if y.is_floating_point() else functional.cross_entropy
    model.train()
    for rows in torch.randperm(len(x)).tensor_split(len(x) // 32):
        gradients = torch.autograd.grad(loss(model(x[rows]), y[rows]), list(model.parameters()))
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.data -= rate * gradient


def federate(case, folder):
    """Federated averaging: the starting weights, each seller's summed updates and sample count, and validation rows."""
    torch.manual_seed(0)
    generator, model = torch.Generator().manual_seed(0), case.model()
    (x, y), (test_x, test_y) = case.data(folder)
    if case.head_start:
        train(model, x[: case.head_start], y[: case.head_start], case.rate)
    kinds = [KINDS[seller % len(KINDS)] for seller in range(case.sellers - 1)] + ["harmful"]
    sellers = [seller_rows(kind, x, y, case.samples, generator) for kind in kinds]
    weights = [len(rows) for rows, _ in sellers]
    start = copy.deepcopy(model.state_dict())
    current = dict(start)
    updates = [{name: 0 * tensor for name, tensor in start.items() if tensor.is_floating_point()} for _ in sellers]
    for _ in range(case.rounds):
        before = dict(current)
        for update, weight, rows in zip(updates, weights, sellers, strict=True):
            model.load_state_dict(before)
            train(model, *rows, case.rate)
            for name, summed in update.items():
                change = model.state_dict()[name] - before[name]
                summed += change
                current[name] = current[name] + change * weight / sum(weights)
    x, y = test_x[: case.rows].clone(), test_y[: case.rows].clone()
    return {"start": start, "updates": updates, "weights": weights, "x": x, "y": y}


def load(name, cache: Path, folder=None):
    """The first five arguments of `value_sellers`. Trains them on first use."""
    path = cache / f"{name}.pt"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        torch.save(federate(CASES[name], folder), path)
    saved, model = torch.load(path), CASES[name].model()
    model.load_state_dict(saved["start"])
    return model.eval(), saved["updates"], saved["weights"], saved["x"], saved["y"]
