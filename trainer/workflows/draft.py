"""A task file that works as it is, drafted from the buyer's validation data."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from tomlkit.items import Item, Table

from trainer import valuation
from trainer.base.errors import InputError, printable
from trainer.base.schema import Schema
from trainer.data import fit
from trainer.data.source import Source
from trainer.round import transitions as rounds
from trainer.round.state import State
from trainer.task.bundle import TaskFile, ValidationBundle
from trainer.training import train

MOST_COMMON_FOR_ACCURACY = 0.8  # past this share of one class, accuracy hardly moves
NOISE_MARGIN = 1.1  # a drafted least gain is at least this many times the score's noise
TRIAL_STEPS = 300
TRIAL_FLOPS = 2 * 10**9  # of the forward passes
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
    drafted = draft_from(task, Path(), notes, aim=_aim)
    _move_paths(drafted.document, out.resolve().parent)
    return drafted


def draft_from(
    task: TaskFile, folder: Path, notes: Sequence[str] = (), *, aim: Callable[[State], tuple[float, float]]
) -> Draft:
    """Score the starting model of `task`, whose paths are relative to `folder`, and put its settings in commented TOML.

    `aim` chooses the least gain and the target, given the state before the first round.
    """
    state = rounds.start(ValidationBundle.from_task(task, folder))
    least_gain, goal = aim(state)
    return Draft(_document(task, notes), state.baseline, least_gain, goal, task.metric, tuple(notes))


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
    unscored = TaskFile.parse({"version": 1, "metric": "rmse"} | sections, "the options")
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
    return TaskFile.parse({"version": 1, "metric": metric, "training": training} | sections, "the options")


def _aim(state: State) -> tuple[float, float]:
    """The least gain and a target. A model must beat noise, and also the best answer that ignores the inputs."""
    signed, baseline, floor = state.scorer.metric.signed, state.baseline, rounds.noise_floor(state)
    room = (1 if state.spec.metric == "accuracy" else 0) - signed(baseline)
    blind = max(0.0, signed(_blind_score(state)) - signed(baseline))
    least = _rounded_up(blind + NOISE_MARGIN * floor)
    if least >= room:
        raise InputError(
            f"the starting {state.spec.metric} is {baseline:.4g}, and no model can beat it by more than noise on "
            f"{len(state.scorer.job.validation):,} rows; validate on more rows, or choose another target"
        )
    gain = min(max(_trial_gain(state) + floor, least + floor / 2), (least + 9 * room) / 10)
    digits = 2 - math.floor(math.log10(gain - least))
    return least, round(baseline + signed(gain), digits)


def _rounded_up(value: float) -> float:
    digits = 2 - math.floor(math.log10(value))
    return round(math.ceil(value * 10**digits) / 10**digits, digits)


def _blind_score(state: State) -> float:
    rows = state.scorer.job.validation
    if rows.truth is not None:
        return float(rows.truth.std())
    shares = np.unique(rows.y, return_counts=True)[1] / len(rows)
    return float(shares.max() if state.spec.metric == "accuracy" else -(shares * np.log(shares)).sum())


def _trial_gain(state: State) -> float:
    """What a short training on half of the validation rows gains on the other half. The model is thrown away."""
    spec, rows, scorer = state.spec, state.scorer.job.validation, state.scorer
    order = np.random.default_rng(0).permutation(len(rows)) if rows.times is None else np.argsort(rows.times)
    most = max(2, TRIAL_FLOPS // spec.graph.flops)
    learn, check = (half[:most] for half in np.array_split(order, 2))
    steps = max(1, min(TRIAL_STEPS, most // spec.training.batch(len(learn))))
    settings = spec.training.model_copy(update={"epochs": 1e-9, "min_steps": steps})
    examples = replace(rows, x=rows.x[learn], y=rows.y[learn])
    trained = train(spec.graph, state.initial.weights, examples, settings, metric=spec.metric, seed=0)
    before, after = (
        scorer.metric.signed(valuation.score(model.module(), **scorer.rows(check)).value)
        for model in (state.initial, state.initial.with_weights(trained))
    )
    return after - before if after > before else 0.0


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
