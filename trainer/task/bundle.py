"""What the buyer hands the committee: the starting model and the validation set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field

from trainer import data, models
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.base.metrics import MetricName
from trainer.base.schema import Schema, read_toml
from trainer.data.examples import Examples
from trainer.data.recipe import Recipe
from trainer.data.settings import DataSettings
from trainer.higas.settings import HigasSettings
from trainer.models.graph import Graph
from trainer.models.settings import ModelSettings
from trainer.task.checkpoint import Checkpoint
from trainer.task.spec import MAX_JOB_BYTES, MAX_SAMPLES, MAX_SCORING_FLOPS, Spec, ValuationSettings
from trainer.training.settings import TrainingSettings

MODEL = "checkpoint"


class TaskFile(Schema):
    version: Literal[1]
    title: str = ""
    metric: MetricName = Field(description="What scores the model: accuracy, log_loss, rmse, mae, wape or smape.")
    min_samples: int = Field(1, ge=1, le=MAX_SAMPLES, description="The fewest rows that a seller may train on.")
    market: dict[str, Any] = Field({})
    data: DataSettings
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    valuation: ValuationSettings = ValuationSettings()
    higas: HigasSettings | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_toml(path), str(path))

    def spec(self, recipe: Recipe, graph: Graph, source: str) -> Spec:
        public = {name: getattr(self, name) for name in ("metric", "min_samples", "training", "valuation", "higas")}
        return Spec.parse(public | {"recipe": recipe, "graph": graph}, source)


class _Header(Schema):
    version: Literal[1] = 1


@dataclass(frozen=True, eq=False)
class ValidationBundle:
    spec: Spec
    checkpoint: Checkpoint
    validation: Examples

    def __post_init__(self) -> None:
        rows = len(self.validation)
        if rows < 2:
            raise InputError("the validation set has one row, so no gain can be told from noise; use more rows")
        if rows * self.spec.graph.flops > MAX_SCORING_FLOPS:
            most = MAX_SCORING_FLOPS // self.spec.graph.flops
            raise InputError(f"scoring this model on {rows:,} rows costs too much; validate on {most:,} at most")

    @classmethod
    def from_file(cls, path: Path) -> Self:
        return cls.from_task(TaskFile.read(path), path.parent)

    @classmethod
    def from_task(cls, task: TaskFile, base_dir: Path) -> Self:
        recipe, statistics, validation = data.fit(task.data, base_dir)
        graph, weights = models.create(task.model, recipe, base_dir)
        spec = task.spec(recipe, graph, "the task file")
        return cls(spec, Checkpoint(spec, statistics, weights), validation)

    def dumps(self) -> bytes:
        arrays = self.validation.tensors() | {MODEL: np.frombuffer(self.checkpoint.dumps(), np.uint8)}
        if sum(array.nbytes for array in arrays.values()) > MAX_JOB_BYTES - 2**12:
            raise InputError(f"the model and validation set exceed {MAX_JOB_BYTES // 2**30} GiB; use fewer rows")
        return tensors.dumps(arrays, _Header().encode().decode())

    @classmethod
    def loads(cls, spec: Spec, raw: bytes) -> Self:
        _Header.parse(tensors.metadata(raw).encode(), "the buyer's file")
        arrays = tensors.loads(raw, None)
        if MODEL not in arrays or arrays[MODEL].dtype != torch.uint8:
            raise InputError("the buyer's file holds no model; the buyer must publish it again")
        checkpoint = Checkpoint.loads(arrays.pop(MODEL).numpy().tobytes(), spec)
        return cls(spec, checkpoint, Examples.from_tensors(arrays, spec.recipe))
