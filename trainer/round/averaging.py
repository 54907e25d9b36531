"""Weighted sums of updates, the same to the last bit on every machine."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from trainer.base.tensors import Weights
from trainer.task.checkpoint import Checkpoint

BLOCK = 2**16

Terms = Sequence[tuple[Weights, float]]  # changes of the trained tensors, each with its coefficient


def stepped(model: Checkpoint, learned: Terms, statistics: Terms) -> Checkpoint:
    """The model plus a sum of terms for its learned tensors, and another for BatchNorm's running statistics."""
    graph = model.spec.graph
    changed = _added(model.weights, graph.learned, learned) | _added(model.weights, graph.statistics, statistics)
    for name in changed.keys() & set(graph.statistics):
        if name.endswith("running_var"):
            changed[name].clamp_(min=0)
    return model.with_weights(changed) if changed else model


def _added(weights: Weights, names: Iterable[str], terms: Terms) -> Weights:
    """Each number is summed in float64 in the order of the terms, and rounded once. Integers round half to even.

    NumPy multiplies and adds in separate passes, so no processor can fuse the two and round otherwise.
    """
    result = {}
    for name in names if terms else ():
        tensor = weights[name]
        old = tensor.numpy().reshape(-1)
        new = np.empty_like(old)
        deltas = [(delta[name].numpy().reshape(-1), factor) for delta, factor in terms]
        for first in range(0, len(old), BLOCK):
            block = slice(first, first + BLOCK)
            step = np.zeros(len(old[block]))
            for delta, factor in deltas:
                step += np.multiply(delta[block], factor, dtype=np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                new[block] = old[block] + (step if tensor.is_floating_point() else np.rint(step).astype(np.int64))
        result[name] = torch.from_numpy(new.reshape(tensor.shape))
    return result


def median(changes: Sequence[Weights], names: Iterable[str]) -> Weights:
    """The median of each number over the changes."""
    return {name: torch.as_tensor(np.median([change[name].numpy() for change in changes], axis=0)) for name in names}


def gram(vectors: Sequence[Weights], names: Iterable[str]) -> np.ndarray:
    """The inner products of the vectors over the named tensors, in float64. Only a block is copied at a time."""
    products = torch.zeros(len(vectors), len(vectors), dtype=torch.float64)
    width = max(2**10, 2**19 // len(vectors))
    for name in names:
        for blocks in zip(*(vector[name].reshape(-1).split(width) for vector in vectors), strict=True):
            stacked = torch.stack(blocks).double()
            products.addmm_(stacked, stacked.T)
    return products.numpy()
