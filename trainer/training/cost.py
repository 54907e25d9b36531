"""What a round will take, before a seller commits to it."""

import time
from types import SimpleNamespace
from typing import NamedTuple

import torch

from trainer.models.graph import Graph
from trainer.training.loop import train
from trainer.training.settings import TrainingSettings


class Estimate(NamedTuple):
    seconds: float
    bytes: int


def estimate(graph: Graph, settings: TrainingSettings, rows: int, device: str = "cpu") -> Estimate:
    size = settings.batch(rows)
    weights = {n: torch.zeros(s.shape, dtype=getattr(torch, s.dtype)) for n, s in graph.tensors.items()}
    x = torch.zeros(size, *graph.input.shape, dtype=getattr(torch, graph.input.dtype))
    examples = SimpleNamespace(x=x, y=torch.zeros(size, dtype=torch.int64))
    start = time.perf_counter()
    train(
        graph, weights, examples, settings.model_copy(update={"epochs": 1, "min_steps": 5}), metric="accuracy", seed=0
    )
    seconds = (time.perf_counter() - start) / 5 * settings.steps(rows)
    return Estimate(seconds, rows * graph.input.nbytes + 6 * graph.total_bytes + 8 * size * graph.activations)
