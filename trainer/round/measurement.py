"""What each update's direction does to the steering rows, beyond what the committee could do without any seller.

Every update is first scaled to one length, so nothing here can depend on its own, or on the rows that it claims.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainer.base.tensors import Weights
from trainer.round.averaging import gram
from trainer.round.probe import Probe
from trainer.round.steering_loss import SteeringLoss
from trainer.task.checkpoint import Checkpoint

NUDGE = 0.02  # of the weights' length: small enough to be about linear, and far above float32's rounding
LARGEST_OUTPUT = 1e12


@dataclass(frozen=True)
class Measurement:
    """Arrays have an entry for each update. Unpaid moves are the earlier steps, and rescaling or shifting outputs."""

    nudge: float  # the length at which the directions were tried
    lengths: np.ndarray  # of the updates as they were sent
    products: np.ndarray  # of the unit directions with each other, without their parts along the earlier steps
    # How fast the loss falls along each direction, in standard errors over the rows. Half the square of that is about
    # what the best step along it would gain, summed over the rows.
    slopes: np.ndarray  # once the unpaid moves have been made
    raw_slopes: np.ndarray  # from the model as it is
    curvatures: np.ndarray  # of the loss along each direction
    novelties: np.ndarray  # the part of that curvature which no unpaid move could have caused

    @property
    def sensitivities(self) -> np.ndarray:
        """How far each direction moves the outputs, over how far the median one does."""
        return np.sqrt(self.curvatures / np.median(self.curvatures))

    @property
    def potencies(self) -> np.ndarray:
        """1 for a trained direction, and far less for noise, which moves the outputs little for its length."""
        return np.minimum(2 * self.sensitivities, 1)


def measure(
    model: Checkpoint,
    updates: Sequence[Weights],
    earlier: Sequence[Weights],
    probe: Probe,
    loss: SteeringLoss,
    scheduler: str | None,
) -> Measurement:
    """Try each update and each `earlier` step once on the probe's rows."""
    products = gram([*updates, *earlier, model.weights], model.spec.graph.learned)
    lengths = np.sqrt(products.diagonal()).clip(min=1e-30)
    nudge, count = NUDGE * max(float(lengths[-1]), 1.0), len(updates)
    start = probe.outputs()
    moves = [(vector, nudge / length) for vector, length in zip([*updates, *earlier], lengths.tolist(), strict=False)]
    changes = (_finite(each) - start for each in probe.each(moves[count:] + moves[:count], scheduler))
    unpaid = [start, *(next(changes) for _ in earlier)]
    calibrated, _ = loss.fit(start, unpaid, bias=True)
    descents, basis = (loss.descent(calibrated), loss.descent(start)), _unpaid_basis(loss, calibrated, unpaid)

    def figures(change: Tensor) -> list[float]:
        curvature = loss.curved(calibrated, change).square().sum().item() + 1e-30
        # A direction that leaves the predictions alone shows only rounding, which differs between machines.
        real = curvature / (curvature + 1e-6 * (start.square().sum() + change.square().sum()).item() / start.shape[1])
        slopes = (real * _in_standard_errors((change * each).sum(1)) for each in descents)
        rest = _centred(loss, calibrated, change)
        novel = max(rest.square().sum().item() - (basis @ rest).square().sum().item(), 0)
        return [*slopes, curvature / len(start), real * novel / curvature]

    columns = np.array([figures(change) for change in changes]).T
    return Measurement(nudge, lengths[:count], _beyond(products / lengths / lengths[:, None], count), *columns)


def _finite(outputs: Tensor) -> Tensor:
    """Outputs that have blown up become a huge change of no use."""
    return outputs.nan_to_num(LARGEST_OUTPUT).clamp_(-LARGEST_OUTPUT, LARGEST_OUTPUT)


def _in_standard_errors(rows: Tensor) -> float:
    """The rows' mean over its standard error. It stays finite where all rows gain alike."""
    mean = rows.mean().item()
    return mean * len(rows) ** 0.5 / (math.hypot(rows.std().item(), mean / 100) + 1e-30)


def _centred(loss: SteeringLoss, outputs: Tensor, change: Tensor) -> Tensor:
    """A change of the outputs without its mean over the rows, as a vector in the loss's curvature."""
    return loss.curved(outputs, change - change.mean(0)).flatten()


def _unpaid_basis(loss: SteeringLoss, outputs: Tensor, unpaid: Sequence[Tensor]) -> Tensor:
    """Rows that span the unpaid changes, and are orthonormal but for a ridge that keeps them continuous."""
    vectors = torch.stack([_centred(loss, outputs, change) for change in unpaid])
    vectors /= vectors.norm(dim=1, keepdim=True) + 1e-9
    factor = torch.linalg.cholesky(vectors @ vectors.T + 1e-4 * torch.eye(len(vectors)))
    return torch.linalg.solve_triangular(factor, vectors, upper=False)


def _beyond(products: np.ndarray, count: int) -> np.ndarray:
    """The products of the first `count` unit vectors, without their projections on the others."""
    own, shared, others = products[:count, :count], products[count:, :count], products[count:, count:]
    return own - shared.T @ np.linalg.solve(others + 1e-6 * np.eye(len(others)), shared)
