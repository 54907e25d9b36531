"""The loss that suits each metric. Training needs only its slope: the gradient of a row's loss by its outputs."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from trainer.base import metrics
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.models.graph import Graph

Slope = Callable[[Tensor, Tensor], Tensor]  # of outputs (rows, outputs) and targets (rows, ...)
SMAPE_FLOOR = 0.1  # in the target's scale: keeps a row whose truth is 0 from outweighing all others


def _cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.softmax(1).scatter_add(1, classes, logits.new_full(classes.shape, -1))


def _half_square(out: Tensor, y: Tensor) -> Tensor:
    return out - y


def _absolute(out: Tensor, y: Tensor) -> Tensor:
    return (out - y).sign()


def _relative(out: Tensor, targets: Tensor) -> Tensor:
    return _absolute(out, targets[:, :-1]) * targets[:, -1:]


def objective(metric: str, graph: Graph, examples: Examples, private: bool) -> tuple[Slope, np.ndarray]:
    """The slope, and the targets that it takes. In private training no row's target depends on another row."""
    y = np.asarray(examples.y).reshape(len(examples), -1)
    if metrics.named(metric).classifies:
        if y.dtype != np.int64 or y.shape[1] != 1 or not 0 <= y.min() <= y.max() < graph.outputs:
            raise InputError(f"{metric} needs one of the model's {graph.outputs} classes a row; use the task's recipe")
        return _cross_entropy, y
    if y.dtype != np.float32 or y.shape[1] != graph.outputs:
        raise InputError(f"{metric} needs a number for each of the model's outputs; use the task's recipe")
    if metric != "smape":
        return _half_square if metric == "rmse" else _absolute, y
    size = np.abs(y if examples.truth is None else examples.truth / examples.scale).reshape(len(y), -1).mean(1)
    emphasis = 1 / (size + SMAPE_FLOOR)
    return _relative, np.column_stack([y, emphasis if private else emphasis / emphasis.mean()]).astype(np.float32)
