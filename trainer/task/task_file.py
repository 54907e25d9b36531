"""The task file that a buyer writes. The marketplace reads its [market] table."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue

from trainer import pay_rule
from trainer.base.metrics import MetricName
from trainer.base.schema import Schema, read_toml
from trainer.data.recipe import Recipe
from trainer.data.settings import DataSettings
from trainer.models.graph import Graph
from trainer.models.settings import ModelSettings
from trainer.task.spec import MAX_SAMPLES, TABLE_RULES, Spec, ValuationSettings
from trainer.training.settings import TrainingSettings

AFS_REPLACED = (
    "this version 1 task file gets the default method, aumann-shapley, in place of afs; to keep afs, set version = 2"
)


class TaskFile(Schema):
    """A task's settings as written. `notes` says how a file of an earlier version was read."""

    version: Literal[2]
    title: str = ""
    metric: MetricName = Field(description="What scores the model: accuracy, log_loss, rmse, mae, wape or smape.")
    min_samples: int = Field(1, ge=1, le=MAX_SAMPLES, description="The fewest rows that a seller may train on.")
    market: dict[str, Any] = Field({})
    data: DataSettings
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    valuation: ValuationSettings = ValuationSettings()
    rule_tables: dict[str, dict[str, JsonValue]] = Field({}, max_length=1)  # a table that is named after a pay rule
    notes: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and check the file at `path`."""
        return cls.parse(read_toml(path), str(path))

    @classmethod
    def parse(cls, raw: Any, source: str) -> Self:
        """Check the tables of a task file of any version. `source` says where they came from, for errors."""
        written = _from_version_1(raw) if raw.get("version") == 1 else dict(raw)
        tables = {name: written.pop(name) for name in TABLE_RULES if name in written}
        return super().parse(written | {"rule_tables": tables}, source)

    def spec(self, recipe: Recipe, graph: Graph, source: str) -> Spec:
        """The public part of the task, with the recipe and the graph that came of its files."""
        name, settings = next(iter(self.rule_tables.items()), (self.valuation.method, {}))
        public = {field: getattr(self, field) for field in ("metric", "min_samples", "training", "valuation")}
        rule = {"name": name, "version": pay_rule(name).version, "settings": settings}
        return Spec.parse(public | {"recipe": recipe, "graph": graph, "rule": rule}, source)


def _from_version_1(written: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had a switch for guards, and its `task init` wrote method = "afs" into every file."""
    valuation = written.get("valuation", {})
    if not isinstance(valuation, dict):
        return written | {"version": 2}
    replaced = valuation.get("method", "afs") == "afs"
    kept = {
        name: value for name, value in valuation.items() if name != "guards" and not (replaced and name == "method")
    }
    return written | {"version": 2, "valuation": kept, "notes": [AFS_REPLACED] * replaced}
