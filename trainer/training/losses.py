"""The training loss of each metric, as a differentiable function of a model's outputs and the rows' targets.

Example::

    targets = torch.from_numpy(targets_for(metric, graph, examples))
    loss_for(metric)(model(torch.from_numpy(examples.x)), targets).backward()
"""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torch.nn import functional

from trainer.base import metrics
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.models.graph import Graph

Loss = Callable[[Tensor, Tensor], Tensor]  # (outputs, targets) -> the mean loss of the rows
SMAPE_FLOOR = 0.1  # in the target's scale: keeps a row whose truth is 0 from outweighing all others


def half_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Half of a row's summed squared errors, averaged over the rows."""
    return functional.mse_loss(outputs, targets, reduction="sum") / (2 * len(outputs))


def absolute_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """A row's summed absolute errors, averaged over the rows."""
    return (outputs - targets).abs().sum() / len(outputs)


def weighted_absolute_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """`absolute_error`, with each row's weight in an extra last column of `targets`."""
    return ((outputs - targets[:, :-1]).abs() * targets[:, -1:]).sum() / len(outputs)


def loss_for(metric: str) -> Loss:
    """The loss that trains a model for `metric`. It takes outputs of shape (rows, outputs) and `targets_for`'s rows."""
    if metrics.named(metric).classifies:
        return functional.cross_entropy
    return {"rmse": half_squared_error, "smape": weighted_absolute_error}.get(metric, absolute_error)


def targets_for(metric: str, graph: Graph, examples: Examples, private: bool = False) -> np.ndarray:
    """The targets that `loss_for(metric)` takes: a class for each row, or a number for each row and output.

    SMAPE adds a column of weights, larger where the true value is small. They are scaled to a mean of 1 unless
    `private` is set, since in private training no row may affect another row's gradient.
    """
    y = np.asarray(examples.y).reshape(len(examples), -1)
    if metrics.named(metric).classifies:
        if y.dtype != np.int64 or y.shape[1] != 1 or not 0 <= y.min() <= y.max() < graph.outputs:
            raise InputError(
                f"{metric} needs each row labelled with one of the model's {graph.outputs} classes; "
                "load the rows with the task's recipe"
            )
        return y[:, 0]
    if y.dtype != np.float32 or y.shape[1] != graph.outputs:
        raise InputError(
            f"{metric} needs a number for each of the model's outputs; load the rows with the task's recipe"
        )
    if metric != "smape":
        return y
    size = np.abs(y if examples.truth is None else examples.truth / examples.scale).reshape(len(y), -1).mean(1)
    weight = 1 / (size + SMAPE_FLOOR)
    return np.column_stack([y, weight if private else weight / weight.mean()]).astype(np.float32)
