"""DP-SGD: Poisson-sampled batches, each row's gradient clipped by Opacus, and Gaussian noise on their sum.

Batches and noise are drawn from the operating system: torch's CPU generator keeps only 32 bits of its seed, which an
attacker could search.
"""

import math
import os
import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from trainer.models.graph import Graph
from trainer.training.losses import Loss
from trainer.training.privacy import Privacy, opacus

CHUNK_VALUES = 2**22  # how many values of per-row gradients are held in memory at once


def poisson_batches(rows: int, batch: int) -> Iterator[np.ndarray]:
    """Endless batches of row indices, in which each row is included independently with probability batch / rows.

    It draws the gaps between the chosen rows, so the cost grows with the batch and not with the data set.
    """
    secret = random.SystemRandom()
    rate = -math.log1p(-batch / rows) if batch < rows else math.inf
    while True:
        chosen, row = [], -1
        while (row := row + 1 + int(secret.expovariate(rate))) < rows:
            chosen.append(row)
        yield np.array(chosen, np.int64)


def secret_normal(shape: torch.Size) -> Tensor:
    """Standard normal noise from the operating system's secure generator."""
    bits = np.frombuffer(os.urandom(8 * shape.numel()), np.uint64) >> np.uint64(12)
    return torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**52)).reshape(shape)


class PrivateGradient:
    """Computes DP-SGD's gradient of a batch.

    No row may make it raise an error: a buyer could build a model that fails on one person's row alone, and so learn
    that the row exists. So tokens are clamped to the vocabulary, and gradients that are not finite become 0.
    """

    def __init__(self, graph: Graph, model: nn.Module, loss: Loss, privacy: Privacy, batch: int) -> None:
        self.model, self.loss, self.batch = model, loss, batch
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

    @torch.no_grad()
    def backward(self, x: Tensor, y: Tensor) -> None:
        """Set each parameter's `.grad` to the noisy sum of the clipped gradients, over the expected batch size."""
        for parameter in self.parameters.values():
            vars(parameter)["summed_grad"] = torch.zeros_like(parameter)
        for start in range(0, len(x), self.chunk):
            found = self._gradients_by_row(x[start : start + self.chunk], y[start : start + self.chunk])
            for name, parameter in self.parameters.items():
                vars(parameter)["grad_sample"] = found[name].contiguous().nan_to_num_(0, 0, 0)
            self.clipper.clip_and_accumulate()
        for parameter in self.parameters.values():
            noise = secret_normal(parameter.shape).to(parameter.device) * self.deviation
            parameter.grad = ((vars(parameter)["summed_grad"].double() + noise) / self.batch).to(parameter.dtype)

    def _gradients_by_row(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        values = {name: parameter.detach() for name, parameter in self.parameters.items()}

        def row_loss(values: dict[str, Tensor], row: Tensor, target: Tensor) -> Tensor:
            return self.loss(torch.func.functional_call(self.model, values, row[None]), target[None])

        if self.vectorised:
            return torch.vmap(torch.func.grad(row_loss), (None, 0, 0), randomness="different")(values, x, y)
        rows = []
        for row, target in zip(x, y, strict=True):
            with torch.enable_grad():
                loss = self.loss(self.model(row[None]), target[None])
            rows.append(torch.autograd.grad(loss, list(self.parameters.values()), materialize_grads=True))
        return dict(zip(values, map(torch.stack, zip(*rows, strict=True)), strict=True))
