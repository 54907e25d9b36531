"""A fetched model as a function on arrays. Linear models and MLPs run on numpy: loading torch would take longer."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.data import limits
from trainer.data.prediction import Model
from trainer.data.recipe import Recipe, Statistics
from trainer.models.graph import Graph
from trainer.task.checkpoint import Checkpoint, read_header

BLOCK_ACTIVATIONS = 2**21


@dataclass(frozen=True)
class Saved:
    model: Model
    recipe: Recipe
    statistics: Statistics


def load_saved(path: Path) -> Saved:
    try:
        limits.check_unpacked(path, path.stat().st_size)
        raw = path.read_bytes()
        header = read_header(raw)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except InputError:
        raise InputError(f"{path} is not a model file of this version; name one that `task fetch` wrote") from None
    graph = header.spec.graph
    if all(_is_plain(node, place) for place, node in enumerate(graph.nodes)):
        block = partial(_on_numpy, graph, tensors.load_arrays(raw, graph.tensors))
    else:
        block = partial(_on_torch, Checkpoint.loads(raw).module())
    size = max(1, BLOCK_ACTIVATIONS // graph.activations)

    def model(x: np.ndarray) -> np.ndarray:
        return np.concatenate([block(x[start : start + size]) for start in range(0, len(x), size)])

    return Saved(model, header.spec.recipe, header.statistics)


def _is_plain(node: Any, place: int) -> bool:
    kind = node.function if node.op == "unary" else node.op
    return tuple(node.inputs) == (place,) and kind in ("linear", "relu", "reshape", "dropout")


def _on_numpy(graph: Graph, weights: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if node.op == "linear":
                x = x @ weights[f"{node.name}.weight"].T + weights.get(f"{node.name}.bias", 0)
            elif node.op == "reshape":
                x = x.reshape(node.shape)
            elif node.op == "unary":
                x = np.maximum(x, 0)
    return x


def _on_torch(module: Any, x: np.ndarray) -> np.ndarray:
    import torch

    with torch.inference_mode():
        return module(torch.from_numpy(x)).numpy()
