"""One model's score on a validation set."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainer import metrics


@dataclass(frozen=True)
class Readout:
    """Maps a regression model's output to the units of y: clip(output * scale + offset, bounds)."""

    scale: float = 1.0
    offset: Any = 0.0  # a number, or one a row
    bounds: tuple[float | None, float | None] | None = None


class Score(NamedTuple):
    value: float
    stderr: float


def score(model: nn.Module, x: Any, y: Any, metric: str, readout: Readout | None = None, device: str = "cpu") -> Score:
    """The metric in its natural units, with the standard error that comes from the choice of rows."""
    rule = metrics.named(metric)
    x, y = torch.as_tensor(x).to(device), torch.as_tensor(y).to(device)
    model = copy.deepcopy(model).to(device).eval()
    with torch.no_grad():
        out: Tensor = torch.cat([model(block) for block in x.split(1024)]).reshape(len(x), -1).T
    if not rule.classifies:
        readout = readout or Readout()
        out = out.double() * readout.scale + torch.as_tensor(readout.offset).to(device)
        if readout.bounds and any(bound is not None for bound in readout.bounds):
            out = out.clamp(*readout.bounds)
        y = y.reshape(len(x), -1).T
    rows = rule.per_row(out, y).double()
    mean, error = rows.mean().item(), rows.std().item() / len(x) ** 0.5
    if rule.relative:
        size = y.abs().mean().item()
        return Score(mean / size, error / size)
    return Score(mean**0.5, error / (2 * mean**0.5 or 1)) if rule.rooted else Score(mean, error)
