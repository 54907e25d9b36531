"""One round of local training."""

from typing import Any

import torch
from torch.nn import functional

from trainer.models.graph import Graph
from trainer.models.network import build
from trainer.models.randomness import seeded
from trainer.tensors import Weights
from trainer.training.optimizer import Optimizer
from trainer.training.privacy import Privacy
from trainer.training.settings import TrainingSettings


def train(
    graph: Graph,
    weights: Weights,
    examples: Any,
    settings: TrainingSettings,
    *,
    metric: str,
    seed: int,
    device: str = "cpu",
    privacy: Privacy | None = None,
) -> Weights:
    if privacy:
        raise NotImplementedError
    model = build(graph, weights).to(device).train()
    x, y = torch.as_tensor(examples.x).to(device), torch.as_tensor(examples.y).to(device)
    optimizer = Optimizer([p for p in model.parameters() if p.requires_grad], settings)
    steps, size = settings.steps(len(x)), settings.batch(len(x))
    with seeded(seed % 2**63, device):
        order = torch.cat([torch.randperm(len(x)) for _ in range(steps * size // len(x) + 1)])
        for step in range(steps):
            rows = order[step * size : (step + 1) * size]
            optimizer.gradient.zero_()
            out = model(x[rows])
            loss = (
                functional.mse_loss(out[:, 0], y[rows]) / 2
                if y.is_floating_point()
                else functional.cross_entropy(out, y[rows])
            )
            loss.backward()
            optimizer.clip()
            optimizer.pull()
            optimizer.step(settings.rate(step / steps))
    state = model.state_dict()
    return {name: state[name].cpu().clone() for name in graph.trained}
