"""Keeping single rows out of an update that has no differential privacy.

A row changes a unit of a dense layer by a multiple of the layer's input. So where one row drives a unit, the change of
its weights over the change of its bias is that row, and under Adam it is the row's signs. With few rows this happens to
most units, and `require_enough_rows` refuses. With any number it still happens to some, which `withhold_units` finds.
`benchmarks/reconstruction.py` measures both.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainer.base import devices
from trainer.base.errors import InputError
from trainer.base.tensors import Weights
from trainer.data.examples import Examples
from trainer.models import layers
from trainer.models.graph import Graph
from trainer.models.network import build
from trainer.training.settings import LEAST_ROWS, TrainingSettings

NEARER = 0.5  # a unit singles a row out if it is under this many times as far from it as from any other
CHANCE = 0.01  # with few inputs, NEARER is lowered until only this share of the units would be that near by chance
SAME_ROW = 1e-5  # squared distances that differ by less cannot be told apart, as with copies of one row
BLOCK_VALUES = 2**21


def require_enough_rows(examples: Examples, settings: TrainingSettings, least: int = LEAST_ROWS) -> None:
    """Raise InputError if a round on these examples would use fewer than `least` different rows."""
    rows, seen = len(examples), set[bytes]()
    for row in examples.x:
        seen.add(row.tobytes())
        if len(seen) >= least:
            break
    cure = "train with privacy, or lower --least-rows (least_rows in a policy) if the rows are no secret"
    if len(seen) < least:
        raise InputError(
            f"an update from {len(seen):,} different rows would show them to the committee; "
            f"use {least:,} or more, {cure}"
        )
    if (used := settings.batch(rows) * settings.steps(rows)) < least:
        raise InputError(
            f"the task trains on only {used:,} rows a round, which its update would show to the committee; "
            f"have the buyer raise min_steps or batch_size, {cure}"
        )


def first_dense_layer(graph: Graph) -> str | None:
    """The name of the first trained dense layer, unless it gives the outputs or takes a sequence for each row."""
    for node in graph.nodes[:-1]:
        if isinstance(node, layers.Linear) and f"{node.name}.weight" in graph.learned:
            return node.name if graph.inferred.values[node.inputs[0]].rank == 2 else None
    return None


def layer_inputs(graph: Graph, weights: Weights, x: np.ndarray, layer: str, device: str = "cpu") -> Iterator[Tensor]:
    """Yield what the model feeds to `layer` for the rows `x`, a block of rows at a time."""
    model, found = build(graph, weights).to(devices.resolve(device)).eval(), list[Tensor]()

    def note(_: nn.Module, inputs: tuple[Tensor]) -> None:
        found.append(inputs[0])

    model.get_submodule(layer).register_forward_pre_hook(note)
    block = max(BLOCK_VALUES // (graph.activations + x[0].size), 1)
    for start in range(0, len(x), block):
        with torch.no_grad():
            model(torch.from_numpy(x[start : start + block]).to(device))
        yield found[0]
        found.clear()


def withhold_units(
    graph: Graph, weights: Weights, delta: Weights, examples: Examples, settings: TrainingSettings, device: str = "cpu"
) -> Weights:
    """The update `delta` to `weights`, with no change to those units of the first dense layer that single out a row.

    Never use it after private training: which units it picks depends on the rows, and no noise covers that.
    """
    if (layer := first_dense_layer(graph)) is None:
        return delta
    names = [name for name in (f"{layer}.weight", f"{layer}.bias") if name in graph.learned]
    units = functional.normalize(torch.column_stack([delta[name] for name in names]).double(), eps=1e-300).float()
    units = units.to(device)
    nearest = torch.ones(len(units), 2, device=device)  # each unit's squared sines to its two nearest rows
    for inputs in layer_inputs(graph, weights, examples.x, layer, device):
        rows = functional.pad(inputs.float(), (0, len(names) - 1), value=1)
        rows = functional.normalize(rows.sign() if settings.optimizer == "adam" else rows)
        distances = torch.hstack([nearest, (1 - (units @ rows.T).square()).clamp(0)])
        first = distances.amin(1, keepdim=True)
        nearest = torch.hstack([first, distances.where(distances > first + SAME_ROW, 1).amin(1, keepdim=True)])
    nearer = min(NEARER, CHANCE ** (1 / max(units.shape[1] - 1, 1)))
    telling = (nearest[:, 0] + SAME_ROW < nearer**2 * nearest[:, 1]).nonzero()[:, 0].cpu()
    return delta | {name: delta[name].index_fill(0, telling, 0) for name in names}
