"""A task file that works as it is, drafted from the buyer's validation data."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from tomlkit.items import Item, Table

from trainer.base.errors import InputError, printable
from trainer.base.schema import Schema
from trainer.data import fit
from trainer.data.source import Source
from trainer.round import transitions as rounds
from trainer.round.state import State
from trainer.task.bundle import ValidationBundle
from trainer.task.task_file import TaskFile

MOST_COMMON_FOR_ACCURACY = 0.8  # past this share of one class, accuracy hardly moves
NOISE_MARGIN = 1.1  # a drafted least gain is at least this many times the score's noise
TARGET_GAINS, TARGET_ROOM = 3, 0.25  # a target is at least so many least gains, and such a part of the error, away
MOST_ROOM = 0.7  # of the error; past this, a least gain in accuracy is out of reach
SHOWN = {
    "data": ("scaling",),
    "model": ("architecture",),
    "training": ("optimizer", "learning_rate", "decay", "epochs", "batch_size", "proximal"),
    "valuation": ("method",),
}


@dataclass(frozen=True)
class Draft:
    """A task file without its [market] table, and the scores to price it by, in the metric's own units.

    `notes` says what was assumed or left out.
    """

    document: tomlkit.TOMLDocument
    baseline: float
    least_gain: float
    target: float
    metric: str
    notes: tuple[str, ...]


def draft(
    out: Path,
    data: Path,
    *,
    target: str | None = None,
    model: str | None = None,
    weights: Path | str | None = None,
    frozen: Sequence[str] = (),
    reading: Mapping[str, Any] | None = None,
    horizon: int | None = None,
) -> Draft:
    """Draft a task file from the validation file `data`, with paths relative to `out`. Nothing is written."""
    given = dict(reading or {})
    source = Source.from_options(data, given)
    settings, notes = _data_settings(source, target, horizon)
    chosen = {"architecture": model or "mlp", "weights": weights and str(weights), "frozen": frozen}
    sections = {"data": settings | given | {"validation": data}, "model": {k: v for k, v in chosen.items() if v}}
    task = _complete(sections, choose_model=model is None)
    state = _start(task)
    if weights and task.data.scaling == "buyer":
        task, state = _as_the_buyer_runs_it(task, state, notes)
    if task.metric == "accuracy" and rounds.noise_floor(state) > MOST_ROOM * (1 - state.baseline):
        notes.append(
            f"{state.scorer.baseline_source} already reaches accuracy {state.baseline:.3g}, so log_loss scores"
        )
        state = _start(task := task.model_copy(update={"metric": "log_loss"}))
    drafted = draft_from(task, state, notes, *_aim(state))
    _move_paths(drafted.document, out.resolve().parent)
    return drafted


def draft_from(task: TaskFile, state: State, notes: Sequence[str], least_gain: float, target: float) -> Draft:
    """The settings of `task` as commented TOML, with the baseline of its `state` before the first round."""
    return Draft(_document(task, notes), state.baseline, least_gain, target, task.metric, tuple(notes))


def commented(settings: Schema, shown: Iterable[str] = ()) -> Table:
    """A TOML table of the fields that were set or are `shown`, each under its description. None is commented out."""
    table, wanted = tomlkit.table(), {*settings.model_fields_set, *shown}
    values = settings.model_dump(mode="json", exclude_none=True)
    for name, about in sorted(type(settings).model_fields.items(), key=lambda field: not field[1].is_required()):
        if name in wanted:
            table.add(tomlkit.comment(about.description or name))
            table.add(*((name, _inline(values[name])) if name in values else (tomlkit.comment(f"{name} ="),)))
    return table


def _inline(value: Any) -> Item:
    if not isinstance(value, dict):
        item = tomlkit.item(value)
        return item.multiline(True) if isinstance(value, list) and len(item.as_string()) > 110 else item
    table = tomlkit.inline_table()
    table.update({name: _inline(inner) if isinstance(inner, dict) else inner for name, inner in value.items()})
    return table


def _data_settings(source: Source, target: str | None, horizon: int | None) -> tuple[dict[str, Any], list[str]]:
    if not source.is_table:
        if target or horizon:
            raise InputError(f"{source.path} is not a table, so it has no columns; drop --target and --horizon")
        return {}, []
    from trainer.data.suggest import suggest
    from trainer.data.table import read_table

    found = suggest(read_table(source), target, horizon)
    return {name: value for name, value in found.settings.items() if value} | {"scaling": "buyer"}, found.notes


def _complete(sections: dict[str, dict[str, Any]], choose_model: bool) -> TaskFile:
    """Read the validation rows, and choose the scaling, architecture, metric and optimiser that suit them."""
    unscored = TaskFile.parse({"version": 2, "metric": "rmse"} | sections, "the options")
    recipe, _, rows = fit(unscored.data, Path())
    if recipe.inputs == "numbers" and len(recipe.shape) < 3:
        sections["data"]["scaling"] = "buyer"
    if choose_model and len(recipe.shape) == 3:
        sections["model"]["architecture"] = "cnn" if math.prod(recipe.shape) > 28 * 28 else "mlp"
    metric = "rmse"
    if recipe.classifies:
        metric = "log_loss" if np.bincount(rows.y).max() > MOST_COMMON_FOR_ACCURACY * len(rows) else "accuracy"
    plain = sections["model"]["architecture"] in ("linear", "mlp", "cnn") and recipe.inputs == "pixels"
    training = {"optimizer": "sgd" if plain else "adam"}
    return TaskFile.parse({"version": 2, "metric": metric, "training": training} | sections, "the options")


def _start(task: TaskFile) -> State:
    return rounds.start(ValidationBundle.from_task(task, Path()))


def _as_the_buyer_runs_it(task: TaskFile, scaled: State, notes: list[str]) -> tuple[TaskFile, State]:
    """A buyer's weights may take raw inputs, or standardised ones. They get whichever suits them better."""
    raw_task = task.model_copy(update={"data": task.data.model_copy(update={"scaling": "none"})})
    try:
        raw = _start(raw_task)
    except InputError:  # the model blows up on raw inputs
        return task, scaled
    signed = scaled.scorer.metric.signed
    if signed(raw.scorer.initial.value) < signed(scaled.scorer.initial.value):
        return task, scaled
    notes.append("the starting weights score better on the columns as they are, so nothing is scaled")
    return raw_task, raw


def _aim(state: State) -> tuple[float, float]:
    """A least gain that is above noise, and a target that is well beyond it."""
    signed, baseline = state.scorer.metric.signed, state.baseline
    room = (1 if state.spec.metric == "accuracy" else 0) - signed(baseline)
    least = _rounded_up(NOISE_MARGIN * rounds.noise_floor(state))
    if least >= room:
        raise InputError(
            f"{state.scorer.baseline_source} reaches {state.spec.metric} {baseline:.4g}, and no model can beat that by "
            f"more than noise on {len(state.scorer.bundle.validation):,} rows; add rows, or choose another target"
        )
    gain = min(max(TARGET_GAINS * least, TARGET_ROOM * room), (least + 9 * room) / 10)
    digits = 2 - math.floor(math.log10(gain - least))
    return least, round(baseline + signed(gain), digits)


def _rounded_up(value: float) -> float:
    digits = 2 - math.floor(math.log10(value))
    return round(math.ceil(value * 10**digits) / 10**digits, digits)


def _document(task: TaskFile, notes: Sequence[str]) -> tomlkit.TOMLDocument:
    document = tomlkit.document()
    document.add("version", task.version)
    document.add(tomlkit.comment("Public, like all of this file but its paths and how the validation file is read."))
    title = f"Predict {task.data.target}"[:80] if task.data.target else "Train a model"
    document.add("title", task.title if "title" in task.model_fields_set else title)
    for name in ("metric", "min_samples"):
        document.add(tomlkit.comment(TaskFile.model_fields[name].description or name))
        document.add(name, getattr(task, name))
    for name, shown in SHOWN.items():
        if name == "model" and task.model.architecture in ("mlp", "cnn"):
            shown = (*shown, "hidden", *["channels"] * (task.model.architecture == "cnn"))
        table = commented(getattr(task, name), shown)
        for note in notes if name == "data" else ():
            table.add(tomlkit.comment(f"Note: {printable(note)}"))
        document.add(name, table)
    return document


def _move_paths(document: Any, folder: Path) -> None:
    """Make the paths of nearby files relative to `folder`, so that they can move together with the task file."""

    def moved(path: str) -> str:
        whole = Path(path).expanduser().absolute()
        whole = whole.parent.resolve() / whole.name
        short = Path(os.path.relpath(whole, folder))
        return (whole if short.parts[:2] == ("..", "..") else short).as_posix()

    for section, name in (("data", "validation"), ("data", "labels"), ("model", "weights")):
        if name in document[section]:
            document[section][name] = moved(document[section][name])
    file, _, function = document["model"]["architecture"].rpartition(":")
    if file:
        document["model"]["architecture"] = f"{moved(file)}:{function}"
