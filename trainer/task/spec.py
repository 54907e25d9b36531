"""The public part of a task: what is trained, on what, and how it is judged. Importing this does not import torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from trainer.base.metrics import METRICS, MetricName
from trainer.base.schema import Schema
from trainer.data.recipe import Recipe
from trainer.higas.settings import HigasSettings
from trainer.models.graph import Graph
from trainer.training.settings import TrainingSettings

Method = Literal["afs", "tmc", "single-cal", "multi-cal"]

MAX_JOB_BYTES = 2**31
MAX_SAMPLES = 2**40
MAX_SCORING_FLOPS = 10**14


class ValuationSettings(Schema):
    method: Method = Field("afs", description="How sellers are valued: afs, tmc, single-cal or multi-cal.")
    tolerance: float = Field(0.005, ge=0.0005, le=0.05, description="The largest error wanted in a seller's share.")
    guards: bool = Field(True, description="Drop, clip and cap updates that cheat or do harm.")


class Spec(Schema):
    version: Literal[1] = 1
    metric: MetricName
    min_samples: int = Field(1, ge=1, le=MAX_SAMPLES)
    recipe: Recipe
    graph: Graph
    training: TrainingSettings
    valuation: ValuationSettings = ValuationSettings()
    higas: HigasSettings | None = None

    @property
    def max_update_bytes(self) -> int:
        return self.graph.trained_bytes + self._header_bytes

    @property
    def max_checkpoint_bytes(self) -> int:
        """The metadata is JSON inside JSON: the spec, and three numbers for each measured input."""
        return self.graph.total_bytes + self._header_bytes + 2 * len(self.encode()) + 80 * self.recipe.numeric_inputs

    @property
    def _header_bytes(self) -> int:
        return 1024 + sum(256 + 6 * len(name) for name in self.graph.tensors)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.graph.check(self.recipe)
        self.training.check(self.graph)
        if self.higas:
            self.higas.check(self.recipe, self.metric)
        fitting = [name for name, metric in METRICS.items() if metric.classifies == self.recipe.classifies]
        if self.metric not in fitting:
            predicted = "classes" if self.recipe.classifies else "numbers"
            raise ValueError(f"{self.metric} does not score {predicted}; set metric to one of {', '.join(fitting)}")
        return self
