"""Loads a fetched model file as a function on arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainer.base.errors import InputError
from trainer.data import limits
from trainer.data.prediction import Model
from trainer.data.recipe import Recipe, Statistics
from trainer.task.checkpoint import Checkpoint, read_header

BLOCK_ACTIVATIONS = 2**21  # rows go through the model in blocks of about this many activations, to bound memory


@dataclass(frozen=True)
class Predictor:
    """A model, with the recipe and the statistics that turn a user's rows into its inputs."""

    model: Model
    recipe: Recipe
    statistics: Statistics


def load_predictor(path: Path) -> Predictor:
    """Read a model file that `task fetch` wrote."""
    try:
        limits.check_unpacked(path, path.stat().st_size)
        raw = path.read_bytes()
        header = read_header(raw)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except InputError:
        raise InputError(f"{path} is not a model file of this version; name one that `task fetch` wrote") from None
    import torch  # only now, so that a wrong path is reported at once

    network = Checkpoint.loads(raw).module()
    block_rows = max(1, BLOCK_ACTIVATIONS // header.spec.graph.activations)

    @torch.inference_mode()
    def model(x: np.ndarray) -> np.ndarray:
        return torch.cat([network(block) for block in torch.from_numpy(x).split(block_rows)]).numpy()

    return Predictor(model, header.spec.recipe, header.statistics)
