"""What the buyer hands the committee: the starting model, the validation rows, and its own training on them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch

from trainer import data, models, training
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.base.tensors import Weights
from trainer.data.examples import Examples
from trainer.task.checkpoint import Checkpoint
from trainer.task.spec import MAX_BUNDLE_BYTES, MAX_SCORING_FLOPS, Spec
from trainer.task.task_file import TaskFile

MODEL, STEERS, OWN = "checkpoint", "steers", "own"  # names in the file
FEWEST_ROWS = 4
TIME_BLOCKS = 20  # neighbouring hours are alike, so rows that have times go to one half or the other in long runs
OWN_ROUNDS = 10
OWN_FLOPS = 2 * 10**12  # a heavier model trains for fewer rounds
OWN_STEPS = 20_000  # and so does one with many steps a round
OWN_BYTES = 2**26  # a larger model keeps fewer of those rounds' results


class _BundleHeader(Schema):
    version: Literal[1, 2] = 2


@dataclass(frozen=True, eq=False)
class ValidationBundle:
    """The validation rows are cut in two. `steering` rows guide training and value sellers; `pricing` rows only score.

    `own_models` are the trained tensors at stages of the buyer's training on the steering rows. They show what it could
    have had alone, and the steps between them hide a seller's update when there are too few others to do so.
    """

    spec: Spec
    checkpoint: Checkpoint
    validation: Examples
    steering: np.ndarray  # row numbers
    pricing: np.ndarray
    own_models: tuple[Weights, ...]

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """The bundle of the task file at `path`."""
        return cls.from_task(TaskFile.read(path), path.parent)

    @classmethod
    def from_task(cls, task: TaskFile, base_dir: Path) -> Self:
        """Read the rows and make the model that a task file names, with paths relative to `base_dir`."""
        recipe, statistics, validation = data.fit(task.data, base_dir)
        graph, weights = models.create(task.model, recipe, base_dir)
        return cls.of(Checkpoint(task.spec(recipe, graph, "the task file"), statistics, weights), validation)

    @classmethod
    def of(cls, checkpoint: Checkpoint, validation: Examples) -> Self:
        """Cut the rows in two, and train the buyer's own models on the steering half."""
        _check_size(checkpoint.spec, len(validation))
        steers = _steering_half(checkpoint, validation)
        steering, pricing = np.flatnonzero(steers), np.flatnonzero(~steers)
        own_models = _train_alone(checkpoint, validation.take(steering))
        return cls(checkpoint.spec, checkpoint, validation, steering, pricing, own_models)

    def dumps(self) -> bytes:
        """The bundle as one safetensors file."""
        arrays = self.validation.tensors() | {MODEL: _as_array(self.checkpoint.dumps())}
        arrays[STEERS] = np.isin(np.arange(len(self.validation)), self.steering)
        arrays |= {f"{OWN}/{stage}": _as_array(tensors.dumps(own)) for stage, own in enumerate(self.own_models)}
        if sum(array.nbytes for array in arrays.values()) > MAX_BUNDLE_BYTES - 2**12:
            raise InputError(f"the model and validation set exceed {MAX_BUNDLE_BYTES // 2**30} GiB; use fewer rows")
        return tensors.dumps(arrays, _BundleHeader().encode().decode())

    @classmethod
    def loads(cls, spec: Spec, raw: bytes) -> Self:
        """Read and check a buyer's file. In version 1, all rows both steer and set the price."""
        header = _BundleHeader.parse(tensors.metadata(raw).encode(), "the buyer's file")
        arrays = tensors.loads(raw, None)
        checkpoint = Checkpoint.loads(_pop_file(arrays, MODEL), spec)
        stages = [name for stage in range(OWN_ROUNDS) if (name := f"{OWN}/{stage}") in arrays]
        own_models = tuple(checkpoint.with_trained(_pop_file(arrays, name)).trained for name in stages)
        steers = arrays.pop(STEERS, torch.zeros(0)).numpy()
        validation = Examples.from_tensors(arrays, spec.recipe)
        _check_size(spec, len(validation))
        if header.version == 1:
            every = np.arange(len(validation))
            return cls(spec, checkpoint, validation, every, every, ())
        halved = steers.dtype == bool and steers.shape == (len(validation),) and 2 <= steers.sum() <= len(steers) - 2
        if not (halved and own_models and all(each.isfinite().all() for own in own_models for each in own.values())):
            raise InputError("the buyer's file lacks its steering rows or own models; the buyer must publish it again")
        return cls(spec, checkpoint, validation, np.flatnonzero(steers), np.flatnonzero(~steers), own_models)


def _check_size(spec: Spec, rows: int) -> None:
    if rows < FEWEST_ROWS:
        raise InputError(f"the validation set has under {FEWEST_ROWS} rows, too few to tell gain from noise; add rows")
    if rows * spec.graph.flops > MAX_SCORING_FLOPS:
        most = MAX_SCORING_FLOPS // spec.graph.flops
        raise InputError(f"scoring this model on {rows:,} rows costs too much; validate on {most:,} at most")


def _steering_half(start: Checkpoint, rows: Examples) -> np.ndarray:
    """A mask of every other block of time, or else of every other row in an order that makes the halves alike.

    That order is by class and by whether the starting model is right, or by the target, and otherwise random.
    """
    if rows.times is not None:
        return np.argsort(np.argsort(rows.times, kind="stable")) // math.ceil(len(rows) / TIME_BLOCKS) % 2 == 0
    keys = [np.random.default_rng(0).permutation(len(rows)), rows.y]
    if start.spec.recipe.classifies:
        module, batches = start.module(), torch.from_numpy(rows.x).split(start.spec.training.batch_size)
        with torch.inference_mode():
            keys.insert(1, torch.cat([module(batch).argmax(1) for batch in batches]).numpy() == rows.y)
    return np.argsort(np.lexsort(keys)) % 2 == 0


def _train_alone(start: Checkpoint, rows: Examples) -> tuple[Weights, ...]:
    """Train round after round by the task's own settings, and return the trained tensors at evenly spaced stages."""
    spec, settings = start.spec, start.spec.training.model_copy(update={"passes": 1})
    round_flops = 3 * spec.graph.flops * settings.batch(len(rows)) * settings.steps(len(rows))
    rounds = min(max(min(OWN_FLOPS // round_flops, OWN_STEPS // settings.steps(len(rows))), 1), OWN_ROUNDS)
    stages = min(max(OWN_BYTES // spec.graph.trained_bytes, 1), rounds)
    kept, trained = {}, start.trained
    for number in range(rounds):
        trained = training.train(spec.graph, start.weights | trained, rows, settings, metric=spec.metric, seed=number)
        kept[number * stages // rounds] = trained
    return tuple(kept.values())


def _as_array(file: bytes) -> np.ndarray:
    return np.frombuffer(file, np.uint8)


def _pop_file(arrays: Weights, name: str) -> bytes:
    if name not in arrays or arrays[name].dtype != torch.uint8:
        raise InputError("the buyer's file holds no model; the buyer must publish it again")
    return arrays.pop(name).numpy().tobytes()
