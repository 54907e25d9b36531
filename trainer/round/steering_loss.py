"""The loss that steers a round, as a smooth function of a model's outputs on the steering rows."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from trainer.base import metrics
from trainer.data.examples import Examples
from trainer.task.spec import Spec
from trainer.training.losses import targets_for

RIDGE = 1e-4  # keeps a fit finite when its rows can be separated


class SteeringLoss:
    """The training loss of the task's metric, row by row, in float64. Outputs have the shape (rows, outputs).

    An absolute error is rounded off near zero. Its kink would let rounding flip a row's slope, and members differ.
    """

    def __init__(self, spec: Spec, rows: Examples) -> None:
        metric, targets = metrics.named(spec.metric), torch.from_numpy(targets_for(spec.metric, spec.graph, rows))
        self.classifies, self._squared = metric.classifies, metric.rooted
        self._y = targets if self.classifies else targets[:, : spec.graph.outputs].double()
        self._weights = targets[:, -1:].double() if spec.metric == "smape" else 1.0
        self._rounding = 1e-9 if self.classifies else 0.05 * (self._y - self._y.median()).abs().mean().item() + 1e-9

    def rows(self, outputs: Tensor) -> Tensor:
        """Each row's loss."""
        if self.classifies:
            return functional.cross_entropy(outputs, self._y, reduction="none")
        errors = outputs - self._y
        return (errors.square() / 2 if self._squared else self._softened(errors) * self._weights).sum(1)

    def descent(self, outputs: Tensor) -> Tensor:
        """How fast each row's loss falls as each of its outputs rises."""
        if self.classifies:
            return functional.one_hot(self._y, outputs.shape[1]) - outputs.softmax(1)
        errors = self._y - outputs
        return errors if self._squared else errors / self._softened(errors) * self._weights

    def curved(self, outputs: Tensor, changes: Tensor) -> Tensor:
        """Changes of the outputs, (..., rows, outputs), scaled so that their squares sum to the loss's curvature."""
        if self.classifies:
            chances = outputs.softmax(1)
            return (changes - (changes * chances).sum(-1, keepdim=True)) * chances.sqrt()
        if self._squared:
            return changes
        return changes * (self._weights / self._softened(outputs - self._y)).sqrt()  # as in reweighted least squares

    def fit(self, outputs: Tensor, changes: Sequence[Tensor], *, bias: bool) -> tuple[Tensor, list[float]]:
        """The outputs plus the mix of `changes` that has the least loss, and the mix's factors.

        With `bias`, each output may also move by a constant.
        """
        sizes = torch.stack([each.square().mean().sqrt() + 1e-12 for each in changes])
        units, count = torch.stack(list(changes)).flatten(1) / sizes[:, None], len(changes)

        def mixed(free: np.ndarray) -> Tensor:
            factors = torch.from_numpy(free)
            return outputs + (factors[:count] @ units).view_as(outputs) + (factors[count:] if bias else 0)

        def loss_and_slope(free: np.ndarray) -> tuple[float, np.ndarray]:
            moved = mixed(free)
            descent = self.descent(moved) / len(moved)
            slope = torch.cat([units @ descent.flatten(), descent.sum(0)])[: len(free)].numpy()
            return self.rows(moved).mean().item() + RIDGE / 2 * free @ free, RIDGE * free - slope

        start, precision = np.zeros(count + bias * outputs.shape[1]), {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 300}
        best = minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", options=precision).x
        return mixed(best), (best[:count] / sizes.numpy()).tolist()

    def _softened(self, errors: Tensor) -> Tensor:
        return (errors.square() + self._rounding**2).sqrt()
