"""A saved model's answers for new rows, in the user's own units and labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.base.errors import InputError
from trainer.data import loading
from trainer.data.arrays import Arrays
from trainer.data.examples import Examples
from trainer.data.recipe import Recipe, Statistics
from trainer.data.source import Source
from trainer.data.timeline import shifted

Model = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Predictions:
    """The output table of `predict`, by column, and notes on how the file was read."""

    columns: dict[str, list[Any]]  # one entry for each row of the file, within its dates
    notes: tuple[str, ...]


def predict(
    model: Model, recipe: Recipe, statistics: Statistics, source: Source, keep: Sequence[str] = ()
) -> Predictions:
    """Run a model on a file's rows, and copy the columns named in `keep` beside its answers.

    A row that the recipe cannot use stays in the output, with no prediction and the reason.
    """
    content = loading.read(source, recipe)
    copied = _kept_columns(content, recipe, keep)
    prepared = loading.prepare(source, recipe, statistics, labelled=False, content=content)
    examples, selection = loading.require_rows(source, prepared.examples), prepared.selection
    outputs = model(examples.x)
    if not np.isfinite(outputs).all():
        row = np.flatnonzero(selection.kept)[np.isfinite(outputs).all(axis=1).argmin()] + 1
        raise InputError(f"the model gives no finite answer for row {row} of {source.path}; check that row's values")
    shown = selection.within_dates
    answers = _times(examples, recipe) | _answers(outputs, examples, recipe)
    if taken := sorted(copied.keys() & {"row", "skipped", *answers}):
        copied |= {f"input {name}": copied.pop(name) for name in taken}
    columns = {"row": (np.flatnonzero(shown) + 1).tolist()} | {
        name: cells[shown].tolist() for name, cells in copied.items()
    }
    for name, values in answers.items():
        everywhere = np.full(len(shown), None)
        everywhere[selection.kept] = values
        columns[name] = everywhere[shown].tolist()
    if len(examples) < shown.sum():
        columns["skipped"] = selection.reasons()[shown].tolist()
    return Predictions(columns, prepared.notes)


def _kept_columns(content: Any, recipe: Recipe, keep: Sequence[str]) -> dict[str, np.ndarray]:
    if isinstance(content, Arrays):
        if keep:
            raise InputError("--keep copies columns, and this file is not a table; remove --keep")
        return {"file": np.array(content.names, object)} if content.names else {}
    copied = {}
    for name in (*keep, *([recipe.series] if recipe.series and recipe.series in content else [])):
        labels, codes = content[name].labels()
        copied[content[name].name] = np.array([*labels, None], object)[codes]
    return copied


def _times(examples: Examples, recipe: Recipe) -> dict[str, np.ndarray]:
    if examples.times is None:
        return {}
    times = {"time": examples.times}
    if recipe.step and recipe.horizon:
        times["forecast_for"] = shifted(examples.times, recipe.step, recipe.horizon)
    whole_days = all((each == each.astype("M8[D]")).all() for each in times.values())
    return {name: np.datetime_as_string(each, "D" if whole_days else "s") for name, each in times.items()}


def _answers(outputs: np.ndarray, examples: Examples, recipe: Recipe) -> dict[str, np.ndarray]:
    outputs = outputs.astype(np.float64)
    if examples.offset is not None:
        return {"prediction": np.clip(outputs[:, 0] * examples.scale + examples.offset, *examples.bounds)}
    numbered = all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in recipe.classes)
    labels = np.array([*map(int if numbered else str, recipe.classes)], object)
    probability = 1 / np.exp(outputs - outputs.max(axis=1, keepdims=True)).sum(axis=1)
    return {"prediction": labels[outputs.argmax(axis=1)], "probability": probability.round(6)}
