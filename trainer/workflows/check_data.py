"""Whether a seller's file fits a task, and what a round on it would take."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer import models, training
from trainer.base.errors import InputError
from trainer.data import loading
from trainer.data.arrays import Arrays
from trainer.data.describe import describe
from trainer.data.fingerprints import columns_read
from trainer.data.recipe import Recipe
from trainer.data.source import Source
from trainer.models.settings import BUILT_IN
from trainer.task.spec import Spec
from trainer.task.task_file import TaskFile
from trainer.training.exposure import require_enough_rows
from trainer.training.settings import LEAST_ROWS, TrainingSettings


@dataclass(frozen=True)
class Requirements:
    """What a task asks of a seller's file. `spec` is None if the model is code that was not run."""

    recipe: Recipe
    min_samples: int
    training: TrainingSettings
    spec: Spec | None


def read_requirements(path: Path, *, run_model: bool) -> Requirements:
    """Read a task file's requirements.

    The file may be someone else's, so its model's code runs only if `run_model` is set. Its validation rows are read
    only if the recipe is incomplete without them.
    """
    task = TaskFile.read(path)
    data = task.data
    self_contained = data.target and (data.classes or data.predicts == "number") and all(data.categories.values())
    recipe = data.recipe(scaling=data.scaling or "buyer") if self_contained else loading.fit(data, path.parent)[0]
    if task.model.architecture not in BUILT_IN and not run_model:
        return Requirements(recipe, task.min_samples, task.training, None)
    graph, _ = models.create(task.model.model_copy(update={"weights": None}), recipe, path.parent)
    return Requirements(recipe, task.min_samples, task.training, task.spec(recipe, graph, str(path)))


def check(source: Source, requirements: Requirements, least_rows: int = LEAST_ROWS) -> dict[str, Any]:
    """Describe a file, and report under `task` whether it fits and what a round would cost.

    It must have `least_rows` different rows, as a seller's daemon asks.
    A file that cannot be read at all raises an error.
    """
    recipe, spec = requirements.recipe, requirements.spec
    source = loading.for_training(source, recipe)
    content = loading.read(source, recipe)
    report = describe(content, strict=False)
    verdict: dict[str, Any] = {"fits": False, "reason": None, "usable_rows": 0, "dropped": {}}
    try:
        prepared = loading.prepare(source, recipe, None, content=content)
        rows = len(prepared.examples)
        verdict |= {"usable_rows": rows, "dropped": prepared.examples.dropped}
        report["notes"] = list(dict.fromkeys([*report["notes"], *prepared.notes]))
        loading.require_rows(source, prepared.examples)
        if rows < requirements.min_samples:
            raise InputError(f"{rows:,} rows are usable and the task asks for {requirements.min_samples:,}; add rows")
        require_enough_rows(prepared.examples, requirements.training, least_rows)
    except InputError as error:
        report["notes"] = [note for note in report["notes"] if note != str(error)]
        return report | {"task": verdict | {"reason": str(error)}}
    if not isinstance(content, Arrays):
        names = {content[name].name for name in [*columns_read(recipe), *source.where] if name in content}
        verdict["unused_columns"] = [name for name in content.names if name not in names]
    if spec:
        cost = training.estimate(spec.graph, spec.training, rows)
        verdict |= {"round_seconds": round(cost.seconds, 3), "memory_bytes": cost.bytes}
        verdict["upload_bytes"] = spec.max_update_bytes
    else:
        report["notes"].append("a round's cost depends on the task's own code; if you trust it, pass --run-model")
    return report | {"task": verdict | {"fits": True}}
