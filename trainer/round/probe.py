"""A model's outputs on the steering rows when its weights are moved, worked out here or on a Dask cluster."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.base import devices
from trainer.base.tensors import Weights
from trainer.round.averaging import Terms
from trainer.task.checkpoint import Checkpoint
from trainer.valuation import cluster

BATCH_ACTIVATIONS = 2**22


class Probe:
    """One private copy of a model on a device, whose weights are overwritten for each look."""

    def __init__(self, model: Checkpoint, x: np.ndarray, device: str) -> None:
        self._model, self._device, graph = model, devices.resolve(device), model.spec.graph
        self._source = model, x, device
        self._module = model.module().to(self._device)
        self._tensors = self._module.state_dict()
        batches = min(math.ceil(len(x) * graph.activations / BATCH_ACTIVATIONS), max(len(x) // 2, 1))
        self._batches = torch.from_numpy(x).tensor_split(batches)
        self._norms = [self._module.get_submodule(name.rpartition(".")[0]) for name in graph.statistics]

    def outputs(self, terms: Terms = (), statistics: Weights | None = None) -> Tensor:
        """The outputs, in float64, of the model plus the terms.

        BatchNorm uses `statistics`. Without them it uses each batch's own, so that a seller's pay cannot depend on the
        running statistics that it sent.
        """
        with torch.no_grad(), devices.full_precision(self._device):
            for name in self._model.spec.graph.learned:
                moved = self._tensors[name].copy_(self._model.weights[name])
                for vector, factor in terms:
                    moved.add_(vector[name].to(self._device), alpha=factor)
            for name, tensor in (statistics or {}).items():
                self._tensors[name].copy_(tensor)
            for layer in self._norms:
                layer.train(statistics is None)
            return torch.cat([self._module(batch.to(self._device)).cpu() for batch in self._batches]).double()

    def each(self, moves: Terms, scheduler: str | None) -> Iterator[Tensor]:
        """The outputs under each of the moves alone. With a `scheduler`, its workers share them out."""
        if scheduler is None:
            yield from (self.outputs([move]) for move in moves)
            return
        with cluster.connect(scheduler) as client:
            (shared,) = client.scatter([_Shipped(self._source)], broadcast=True, hash=False)
            size = math.ceil(len(moves) / len(client.nthreads()))
            parts = [_Shipped(moves[first : first + size]) for first in range(0, len(moves), size)]
            for part in client.map(_on_worker, client.scatter(parts, hash=False), source=shared, pure=False):
                yield from part.result()


@dataclass(frozen=True)
class _Shipped:
    """Keeps Dask from reading the tuples and dicts inside as a graph of tasks."""

    content: Any


def _on_worker(moves: _Shipped, source: _Shipped) -> list[Tensor]:
    return list(Probe(*source.content).each(moves.content, None))
