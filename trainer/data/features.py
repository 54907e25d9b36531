"""Applying a recipe to a table.

Inputs come in this order: numbers, lags, categories one-hot, calendar as sine and cosine.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainer.base.errors import InputError
from trainer.data import limits
from trainer.data.column import Column
from trainer.data.examples import (
    PreparedRows,
    RowSelection,
    label_indices,
    label_key,
    make_examples,
    scale_of,
    target_statistics,
)
from trainer.data.recipe import MAX_CLASSES, Range, Recipe, Statistics, name_key
from trainer.data.settings import DataSettings
from trainer.data.source import Source
from trainer.data.table import Table, read_table
from trainer.data.timeline import Timeline, cycle, shifted

MAX_REPEATED_SHARE = 0.1  # share of rows that may repeat a time, as when the clocks go back
MAX_NUMBERED_CLASSES = 20
MAX_MAGNITUDE = 1e30  # a larger value is a fill value or a fault, and counts as missing


def fit(settings: DataSettings, source: Source) -> tuple[Recipe, PreparedRows]:
    """Complete the recipe from the buyer's validation table, and apply it to that table."""
    table = read_table(source)
    found: dict[str, object] = {"scaling": settings.scaling or "buyer"}
    found["categories"] = {name: listed or distinct_labels(table[name]) for name, listed in settings.categories.items()}
    if settings.target and not settings.classes:
        target = table[settings.target]
        numeric = settings.reference or settings.bounds != Range()
        if (settings.predicts or ("number" if numeric else target_kind(target))) == "class":
            found["classes"] = distinct_labels(target)
    recipe = settings.recipe(**found)
    columns = RecipeColumns.read(table, recipe, labelled=True)
    del table
    return recipe, to_tensors(columns, recipe, None)


def target_kind(target: Column) -> str:
    """Return "class" for text or for a few whole numbers that recur, and otherwise "number"."""
    if target.kind != "number":
        return "class"
    values = target.numbers()
    distinct = np.unique(values[~np.isnan(values)])
    few = len(distinct) <= max(2, min(MAX_NUMBERED_CLASSES, len(values) // 5))
    return "class" if few and not (distinct % 1).any() else "number"


def distinct_labels(column: Column) -> tuple[str, ...]:
    """Return a column's labels in an order that does not depend on the rows': numbers by size, then text."""
    labels, codes = column.labels()
    used = sorted((labels[code] for code in np.unique(codes[codes >= 0]).tolist()), reverse=True)
    spelled = {label_key(label): label for label in used}
    if not 0 < len(spelled) <= MAX_CLASSES:
        raise InputError(
            f"the column {column.name!r} has {len(spelled):,} different values, and the number of classes or "
            f"categories must be 1 to {MAX_CLASSES:,}; use another column, or use it as a number"
        )
    whole = sorted(filter(lambda name: name.removeprefix("-").isdecimal() and len(name) < 20, spelled), key=int)
    return (*whole, *(spelled[name] for name in sorted(spelled.keys() - set(whole))))


def series_codes(table: Table, name: str | None) -> np.ndarray:
    """Number each row's time series by the column `name`. Without that column, all rows are one series."""
    if name is None or name not in table:
        return np.zeros(len(table), np.int64)
    labels, codes = table[name].labels()
    return np.append(label_indices(labels, labels), -1)[codes] + 1


@dataclass
class RecipeColumns:
    """The columns that a recipe uses, for every row of the file."""

    numbers: dict[str, np.ndarray]
    categories: list[np.ndarray]
    truth: np.ndarray
    times: np.ndarray | None
    timeline: Timeline | None
    selection: RowSelection
    notes: list[str]

    @classmethod
    def read(cls, table: Table, recipe: Recipe, labelled: bool) -> "RecipeColumns":
        """Parse the recipe's columns and drop the rows that it cannot use. The target is read only if `labelled`."""
        source, selection, notes = table.source, RowSelection(len(table)), table.notes
        target = [recipe.target] if labelled and recipe.target else []
        numeric = [*recipe.numbers, *recipe.lags, *filter(None, [recipe.reference])]
        table.require([*recipe.time, *numeric, *recipe.categories, *target])
        limits.check_values(source.path, len(table) * recipe.input_shape[0])
        names = {name_key(name): name for name in numeric + ([] if recipe.classifies else target)}
        ranges = {name_key(name): valid for name, valid in recipe.ranges.items()}
        numbers = {name: _in_range(table[spelt], ranges.get(name, Range()), notes) for name, spelt in names.items()}
        times, timeline = _read_times(table, recipe, selection, numbers)
        truth = np.zeros(len(table))
        if target:
            truth = (
                _label_indices(table[target[0]], recipe.classes) if recipe.classifies else numbers[name_key(target[0])]
            )
            if timeline and recipe.horizon:
                truth = timeline.at(truth, recipe.horizon)
            selection.drop(np.isnan(truth), "the target is missing")
            selection.drop((truth < 0) & recipe.classifies, "the class is not one of the task's")
        categories = []
        for name, listed in recipe.categories.items():
            places = _label_indices(table[name], listed)
            if unknown := int((places[selection.kept] < 0).sum()):
                notes.append(
                    f"{name}: {unknown:,} rows have a category that the task does not list; it is encoded as zeros"
                )
            selection.drop(np.isnan(places) & (recipe.impute == "drop"), f"{name} is missing")
            categories.append(np.nan_to_num(places, nan=-1).astype(np.int16))
        return cls(numbers, categories, truth, times, timeline, selection, notes)

    def numeric_inputs(self, recipe: Recipe) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name and values of each number, then of each lag. No value comes from after its row's time."""
        last = recipe.impute == "last"
        lagged = [(name, lag) for name, lags in recipe.lags.items() for lag in lags]
        for name, lag in [(name, 0) for name in recipe.numbers] + lagged:
            values = self.numbers[name_key(name)]
            if self.timeline and (lag or last):
                values = self.timeline.at(values, -lag, or_before=last)
            yield f"{name} {lag} steps before" if lag else name, values


def _in_range(column: Column, valid: Range, notes: list[str]) -> np.ndarray:
    values = column.numbers()
    low, high = valid.limits
    if (outside := (values < max(low, -MAX_MAGNITUDE)) | (values > min(high, MAX_MAGNITUDE))).any():
        notes.append(f"{column.name}: {outside.sum():,} values lie outside its range and count as missing")
        return np.where(outside, np.nan, values)
    return values


def _label_indices(column: Column, among: tuple[str, ...]) -> np.ndarray:
    """Return each row's index in `among`: NaN for a missing label, and -1 for an unknown one."""
    labels, codes = column.labels()
    return np.append(label_indices(labels, among), np.nan)[codes]


def _read_times(
    table: Table, recipe: Recipe, selection: RowSelection, numbers: dict[str, np.ndarray]
) -> tuple[np.ndarray | None, Timeline | None]:
    """Parse the times, drop rows outside the dates or with a repeated time, and build a timeline if one is needed."""
    source, timeline = table.source, None
    if not recipe.time:
        if source.since or source.until:
            raise InputError("since and until need a time column and the task has none; remove them")
        return None, None
    times = table.times(recipe.time)
    selection.drop(np.isnat(times), "the time is missing")
    if source.since:
        selection.drop_by_date(times < np.datetime64(source.since), f"it lies before {_format_date(source.since)}")
    if source.until:
        due = shifted(times, recipe.step, recipe.horizon) if recipe.step else times
        selection.drop_by_date(
            due >= np.datetime64(source.until), f"its target is not before {_format_date(source.until)}"
        )
    if recipe.step and (recipe.horizon or recipe.lags or recipe.impute == "last"):
        series, most = series_codes(table, recipe.series), max(1, MAX_REPEATED_SHARE * len(times))
        timeline = Timeline(times, series, recipe.step)
        if (repeats := timeline.repeated.sum()) > most and repeats - _count_exact_copies(times, series, numbers) > most:
            first = timeline.repeated.argmax()
            raise InputError(
                f"{source.path}: {timeline.repeated.sum():,} rows repeat an earlier row's time at a step of "
                f"{recipe.step}, the first in row {table.rows[first]}; keep one series with --where COLUMN=VALUE "
                "(where in a file), or as the buyer name the column that tells them apart as series"
            )
        selection.drop(timeline.repeated, "an earlier row has its time")
    return times, timeline


def _count_exact_copies(times: np.ndarray, series: np.ndarray, numbers: dict[str, np.ndarray]) -> int:
    """Count the rows that repeat another's time and all its numbers, as when an export was appended twice."""
    cells = np.column_stack([times.astype(np.int64), series, *numbers.values()])[~np.isnat(times)]
    return len(cells) - len(np.unique(np.nan_to_num(cells, nan=np.inf), axis=0)) if numbers else 0


def _format_date(moment: object) -> str:
    return str(moment).removesuffix(" 00:00:00")


def to_tensors(columns: RecipeColumns, recipe: Recipe, statistics: Statistics | None) -> PreparedRows:
    """Impute, scale and encode the rows that are kept. Without `statistics`, measure them from those rows."""
    pa.default_memory_pool().release_unused()  # give the cells' memory back before the tensors are allocated
    selection = columns.selection
    reference = columns.numbers[name_key(recipe.reference)] if recipe.reference else None
    if reference is not None:
        selection.drop(np.isnan(reference), f"the reference {recipe.reference} is missing")
    if recipe.impute == "drop":
        for name, values in columns.numeric_inputs(recipe):
            selection.drop(np.isnan(values), f"{name} is missing")
    rows = np.flatnonzero(selection.kept)
    x = np.zeros((len(rows), *recipe.input_shape), np.float32)
    used = []
    for place, (name, values) in enumerate(columns.numeric_inputs(recipe)):
        values = values[rows]
        absent = np.isnan(values)
        if len(rows) and absent.all():
            columns.notes.append(f"{name} has no value in any row that is used")
        if statistics:
            mean, scale, fill = statistics.means[place], statistics.scales[place], statistics.fills[place]
        else:
            mean, scale, fill = _mean_scale_fill(values[~absent], recipe)
        values[absent] = fill
        x[:, place] = np.clip((values - mean) / scale, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        used.append((mean, scale, fill))
    place = recipe.numeric_inputs
    for codes, listed in zip(columns.categories, recipe.categories.values(), strict=True):
        known = np.flatnonzero(codes[rows] >= 0)
        x[known, place + codes[rows][known].astype(np.int64)] = 1
        place += len(listed)
    times = None if columns.times is None else columns.times[rows]
    for name in recipe.calendar:
        assert times is not None
        angle = cycle(times, name)
        x[:, place], x[:, place + 1] = np.sin(angle), np.cos(angle)
        place += 2
    truth, reference = columns.truth[rows], None if reference is None else reference[rows]
    if statistics is None:
        means, scales, fills = (tuple(part[index] for part in used) for index in range(3))
        statistics = Statistics(means=means, scales=scales, fills=fills, **target_statistics(recipe, truth, reference))
    examples = make_examples(
        recipe, statistics, x, truth, reference, dropped=selection.dropped(), times=times, rows=rows
    )
    return PreparedRows(examples, statistics, selection, tuple(columns.notes))


def _mean_scale_fill(known: np.ndarray, recipe: Recipe) -> tuple[float, float, float]:
    if not len(known):
        return 0.0, 1.0, 0.0
    mean = float(known.mean())
    fill = float(np.median(known)) if recipe.impute == "median" else mean
    return (0.0, 1.0, fill) if recipe.scaling == "none" else (mean, scale_of(known), fill)
