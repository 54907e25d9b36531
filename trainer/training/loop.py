"""One round of local training."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice

import numpy as np
import torch
from torch import nn

from trainer.base import devices
from trainer.base.errors import InputError
from trainer.base.tensors import Weights
from trainer.data.examples import Examples
from trainer.models.graph import Graph
from trainer.models.network import build
from trainer.models.randomness import seeded
from trainer.training.losses import loss_for, targets_for
from trainer.training.optimizer import Optimizer
from trainer.training.privacy import Privacy, unsupported
from trainer.training.private import PrivateGradient, poisson_batches
from trainer.training.settings import TrainingSettings


def train(
    graph: Graph,
    weights: Weights,
    examples: Examples,
    settings: TrainingSettings,
    *,
    metric: str,
    seed: int,
    device: str = "cpu",
    privacy: Privacy | None = None,
) -> Weights:
    """Train the model for one round from `weights`, and return the new values of the tensors that are not frozen.

    `metric` selects the loss. On one kind of CPU, the same `seed` gives the same result. With `privacy`, training is
    DP-SGD and ignores `seed`, since its random draws must stay secret. `weights` is left unchanged.
    """
    rows, seed = len(examples), secrets.randbits(64) if privacy else seed % 2**64
    batch, steps = settings.batch(rows), settings.steps(rows)
    batches = islice(poisson_batches(rows, batch) if privacy else shuffled_batches(rows, batch, seed), steps)

    def one_pass(order: Iterable[np.ndarray], dropout_seed: int) -> Weights:
        learner = Learner(graph, weights, examples, settings, metric, device, privacy)
        with learner.seeded_dropout(dropout_seed):
            for step, chosen in enumerate(order):
                learner.step(chosen, settings.rate(step / steps))
        state = learner.model.state_dict()
        return {name: state[name].to("cpu", copy=True, memory_format=torch.contiguous_format) for name in graph.trained}

    if privacy or settings.passes == 1:  # a second pass would spend the privacy budget twice
        trained = one_pass(batches, seed)
    else:
        # The learning rate falls within a pass, so early rows count for more. In the mean, all rows count alike.
        order = list(batches)
        trained = one_pass(order, seed)
        for name, second in one_pass(reversed(order), seed ^ 1).items():
            if second.is_floating_point():
                trained[name].lerp_(second, 0.5)
    if not all(tensor.isfinite().all() for tensor in trained.values()):
        raise InputError("training gave weights that are not finite; the task needs a lower learning_rate or scaling")
    return trained


def shuffled_batches(rows: int, batch: int, seed: int) -> Iterator[np.ndarray]:
    """Row indices for endless shuffled epochs. An epoch's last batch is filled up from the next epoch."""
    generator, order = np.random.default_rng(seed), np.empty(0, np.int64)
    while True:
        if len(order) < batch:
            order = np.concatenate([order, generator.permutation(rows)])
        yield order[:batch]
        order = order[batch:]


class Learner:
    """A model in training. The rows stay where they are, and only a batch goes to the device."""

    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        examples: Examples,
        settings: TrainingSettings,
        metric: str,
        device: str,
        privacy: Privacy | None,
    ) -> None:
        self.graph, self.device, self.x = graph, devices.resolve(device), np.asarray(examples.x)
        _check(graph, self.x, settings, privacy)
        self.loss, self.targets = loss_for(metric), targets_for(metric, graph, examples, privacy is not None)
        self.model = build(graph, weights).to(self.device).train()
        for module in self.model.modules():
            if isinstance(module, nn.Conv2d) and not privacy:
                module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
        self.optimizer = Optimizer([each for each in self.model.parameters() if each.requires_grad], settings)
        batch = settings.batch(len(self.x))
        self.private_gradient = PrivateGradient(graph, self.model, self.loss, privacy, batch) if privacy else None

    def seeded_dropout(self, seed: int) -> AbstractContextManager[None]:
        """A context in which dropout follows `seed`. It holds a lock, so a model without dropout skips it."""
        random = any(node.op == "dropout" or getattr(node, "dropout", 0) for node in self.graph.nodes)
        return seeded(seed, self.device) if random else nullcontext()

    def step(self, rows: np.ndarray, rate: float) -> None:
        """Take one optimiser step on the rows with these indices, at learning rate `rate`."""
        x, y = (torch.from_numpy(each[rows]).to(self.device) for each in (self.x, self.targets))
        with torch.enable_grad():
            if self.private_gradient:
                self.private_gradient.backward(x, y)
            else:
                self.loss(self.model(x), y).backward()
        self.optimizer.step(rate)


def _check(graph: Graph, x: np.ndarray, settings: TrainingSettings, privacy: Privacy | None) -> None:
    settings.check(graph)
    if graph.input != (x.shape[1:], x.dtype.name):
        raise InputError(
            f"the rows are not {graph.input.dtype} of shape {list(graph.input.shape)}; load them with the task's recipe"
        )
    if len(x) < (2 if graph.statistics else 1):
        raise InputError(f"this model cannot be trained on {len(x)} rows; use more")
    if privacy and (reason := unsupported(graph)):
        raise InputError(f"this model cannot be trained privately: {reason}")
