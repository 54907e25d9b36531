"""DP-SGD: rows drawn by chance, each one's gradient clipped by Opacus, and noise on their sum.

Every draw comes from the operating system. torch's CPU generator keeps 32 bits of its seed, few enough to search.
"""

import math
import os
import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from trainer.models.graph import Graph
from trainer.training.losses import Slope
from trainer.training.privacy import Privacy, opacus

CHUNK_VALUES = 2**22  # rows' gradients held at once


def poisson_batches(rows: int, batch: int) -> Iterator[np.ndarray]:
    """Each row is in each batch with chance batch / rows, on its own. Draws the gaps between the chosen rows."""
    secret = random.SystemRandom()
    rate = -math.log1p(-batch / rows) if batch < rows else math.inf
    while True:
        chosen, row = [], -1
        while (row := row + 1 + int(secret.expovariate(rate))) < rows:
            chosen.append(row)
        yield np.array(chosen, np.int64)


def secret_normal(shape: torch.Size) -> Tensor:
    bits = np.frombuffer(os.urandom(8 * shape.numel()), np.uint64) >> np.uint64(12)
    return torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**52)).reshape(shape)


class PrivateGradient:
    """A `Gradient`. No row can make it fail, since a model could be built to fail on one person's row alone."""

    def __init__(self, graph: Graph, model: nn.Module, slope: Slope, privacy: Privacy, batch: int) -> None:
        self.model, self.slope, self.batch = model, slope, batch
        self.deviation = privacy.noise * privacy.clip
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.chunk = max(1, min(batch, CHUNK_VALUES // graph.parameters))
        self.vectorised = all(node.op != "recurrent" for node in graph.nodes)
        self.clipper = opacus().optimizers.DPOptimizer(
            torch.optim.SGD(self.parameters.values()),
            noise_multiplier=privacy.noise,
            max_grad_norm=privacy.clip,
            expected_batch_size=batch,
        )
        for module in model.modules():
            if isinstance(module, nn.Embedding):
                module.register_forward_pre_hook(lambda layer, args: args[0].clamp(0, layer.num_embeddings - 1))

    def __call__(self, x: Tensor, y: Tensor) -> None:
        for parameter in self.parameters.values():
            vars(parameter)["summed_grad"] = torch.zeros_like(parameter)
        for start in range(0, len(x), self.chunk):
            found = self._by_row(x[start : start + self.chunk], y[start : start + self.chunk])
            for name, parameter in self.parameters.items():
                vars(parameter)["grad_sample"] = found[name].contiguous().nan_to_num_(0, 0, 0)
            self.clipper.clip_and_accumulate()
        for parameter in self.parameters.values():
            assert parameter.grad is not None
            noise = secret_normal(parameter.shape).to(parameter.device) * self.deviation
            parameter.grad.copy_((vars(parameter)["summed_grad"].double() + noise) / self.batch)

    def _by_row(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        values = {name: parameter.detach() for name, parameter in self.parameters.items()}

        def surrogate(values: dict[str, Tensor], row: Tensor, target: Tensor) -> Tensor:
            out = torch.func.functional_call(self.model, values, row[None])
            return (out * self.slope(out.detach(), target[None])).sum()

        if self.vectorised:
            return torch.vmap(torch.func.grad(surrogate), (None, 0, 0), randomness="different")(values, x, y)
        rows = []
        for row, target in zip(x, y, strict=True):
            with torch.enable_grad():
                out = self.model(row[None])
            slope = self.slope(out, target[None])
            rows.append(torch.autograd.grad(out, list(self.parameters.values()), slope, materialize_grads=True))
        return dict(zip(values, map(torch.stack, zip(*rows, strict=True)), strict=True))
