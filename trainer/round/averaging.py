"""The average of updates, the same to the last bit on every machine."""

from collections.abc import Mapping
from statistics import median

import numpy as np
import torch

from trainer.base.tensors import Weights
from trainer.round.verdict import WHOLE, Finding
from trainer.task.checkpoint import Checkpoint
from trainer.task.update import Update

BLOCK = 2**16
MOST_OVER_MEDIAN = 2


def averaged(model: Checkpoint, updates: Mapping[int, Update], coefficients: Mapping[int, int]) -> Checkpoint:
    """model + sum(coefficient * delta) / WHOLE, elementwise in float64 and in seat order, rounded once.

    A float32 times a coefficient fits in a float64, so each product is exact and a fused multiply-add changes nothing.
    Integer buffers round half to even.
    """
    terms = [(updates[seat].delta, factor / WHOLE) for seat, factor in sorted(coefficients.items()) if factor]
    if not terms:
        return model
    result = {}
    for name, tensor in model.trained.items():
        old = tensor.numpy().reshape(-1)
        new = np.empty_like(old)
        deltas = [(delta[name].numpy().reshape(-1), factor) for delta, factor in terms]
        for first in range(0, len(old), BLOCK):
            block = slice(first, first + BLOCK)
            step = np.zeros(len(old[block]))
            for delta, factor in deltas:
                step += np.multiply(delta[block], factor, dtype=np.float64)
            with np.errstate(over="ignore"):
                new[block] = old[block] + (step if tensor.is_floating_point() else np.rint(step).astype(np.int64))
        if name.endswith("running_var") and name in model.spec.graph.statistics:
            new[new < 0] = 0
        result[name] = torch.from_numpy(new.reshape(tensor.shape))
    return model.with_weights(result)


def norm(delta: Weights) -> float:
    blocks = (block for tensor in delta.values() for block in tensor.reshape(-1).split(BLOCK))
    return sum(block.double().square().sum().item() for block in blocks) ** 0.5


def sample_weights(updates: Mapping[int, Update], findings: Mapping[int, tuple[Finding, ...]]) -> dict[int, float]:
    """Each update's part of the average, from the samples that it claims and the caps that the guards found for it."""
    counted: dict[int, float] = {seat: update.samples for seat, update in updates.items()}
    usual = median(counted.values()) if counted else 0
    for seat in counted:
        for finding, most in ((Finding.CAPPED, MOST_OVER_MEDIAN * usual), (Finding.OVERCLAIMED, usual)):
            if finding in findings.get(seat, ()):
                counted[seat] = min(counted[seat], most)
    total = sum(counted.values())
    return {seat: count / total for seat, count in counted.items()}
