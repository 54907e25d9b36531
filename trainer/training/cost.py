"""What a round will take, found by a short trial on random rows before a seller commits to it."""

import time
from typing import NamedTuple

import numpy as np
import torch

from trainer.data.examples import Examples
from trainer.models.graph import Graph
from trainer.training.loop import Learner
from trainer.training.privacy import Privacy
from trainer.training.private import CHUNK_VALUES
from trainer.training.settings import TrainingSettings

TRIAL_SECONDS = 0.1
TRIAL_FLOPS = 2**31
TRIAL_ACTIVATIONS = 2**24
WORKSPACE_BYTES = 2**24  # what torch's kernels keep for themselves
WEIGHT_COPIES = 9  # the start, the model, two gradients, two moments, FedProx's anchor and each pass's result
ACTIVATION_BYTES = 12  # a value, its gradient, and a copy in a kernel's own layout


class TrainingCost(NamedTuple):
    """The time and peak memory that one round of training is expected to take."""

    seconds: float
    bytes: int  # with the rows and the weights, without Python and torch themselves


def estimate(
    graph: Graph, settings: TrainingSettings, rows: int, device: str = "cpu", privacy: Privacy | None = None
) -> TrainingCost:
    """Estimate the cost of one round on `rows` rows, by timing a few steps on random inputs.

    Only part of a large batch is timed, so that the trial is quick and small whatever the task asks for.
    """
    rows = max(rows, 2)
    batch = settings.batch(rows)
    tried = min(batch, max(2, min(TRIAL_FLOPS // graph.flops, TRIAL_ACTIVATIONS // graph.activations)))
    weights = {name: torch.full(s.shape, 0.01).to(getattr(torch, s.dtype)) for name, s in graph.tensors.items()}
    x = np.random.default_rng(0).random((max(tried, 2), *graph.input.shape), np.float32).astype(graph.input.dtype)
    learner = Learner(graph, weights, Examples(x, np.zeros(len(x), np.int64)), settings, "log_loss", device, privacy)
    ends: list[float] = []
    with learner.seeded_dropout(0):
        while len(ends) < 2 or ends[-1] - ends[0] < TRIAL_SECONDS:  # the first step only warms up
            learner.step(np.arange(tried), 0)
            learner.optimizer.parameters[0].sum().item()  # waits for a GPU
            ends.append(time.perf_counter())
    seconds = (ends[-1] - ends[0]) / (len(ends) - 1) * batch / tried * settings.steps(rows)
    seconds *= 1 if privacy else settings.passes
    memory = rows * (graph.input.nbytes + 32) + WEIGHT_COPIES * graph.total_bytes
    memory += WORKSPACE_BYTES + batch * graph.activations * ACTIVATION_BYTES
    return TrainingCost(seconds, memory + (24 * max(CHUNK_VALUES, graph.parameters) if privacy else 0))
