"""A first recipe for a table, for its owner to read and edit."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trainer.base.errors import InputError
from trainer.data.column import Column
from trainer.data.examples import label_key
from trainer.data.features import MAX_MAGNITUDE, MAX_REPEATED_SHARE, distinct_labels, series_codes, target_kind
from trainer.data.recipe import name_key
from trainer.data.table import Table
from trainer.data.timeline import Timeline, step_seconds, usual_step

TARGET_NAMES = ("target", "label", "class", "y", "outcome")
TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
TIME_NAMES = ("date", "datetime", "timestamp", "time", "month", "period")
ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|no|nr|index|uuid|key|row)\.?$|^unnamed|^column 1$)|[a-z](Id|ID)$")
MAX_CATEGORIES = 100
MIN_SERIES_ROWS = 30
DAY, YEAR = 86400, 365 * 86400


@dataclass
class Suggestion:
    """Suggested [data] settings, and notes that explain the choices."""

    settings: dict[str, Any]  # fields of DataSettings
    notes: list[str] = field(default_factory=list)


def suggest(table: Table, target_name: str | None, horizon: int | None) -> Suggestion:
    """Suggest a table's target, inputs and time settings.

    With no `horizon`, a number that follows its own past in an evenly spaced time series is forecast one step ahead.
    """
    target = table[target_name or _usual_target(table)]
    if target.kind not in ("number", "text"):
        raise InputError(f"the column {target.name!r} holds neither numbers nor classes; choose another --target")
    if len(np.unique(_values(target)[~np.isnan(_values(target))])) < 2:
        raise InputError(
            f"the column {target.name!r} has one value, so there is nothing to learn; choose another --target"
        )
    found = Suggestion({"target": target.name, "predicts": target_kind(target)}, table.notes)
    if found.settings["predicts"] == "class":
        classes = found.settings["classes"] = distinct_labels(target)
        if len(classes) > max(MAX_CATEGORIES, len(table) / 2):
            raise InputError(f"the column {target.name!r} has a different text in most rows; choose another --target")
    elif np.nanmin(target.numbers()) >= 0:
        found.settings["bounds"] = {"min": 0}
    _add_time(found, table, target, horizon)
    _add_inputs(found, table, target)
    return found


def _usual_target(table: Table) -> str:
    if name := next((name for name in TARGET_NAMES if name in table), None):
        return name
    listed = ", ".join(table.names[:30]) + ", ..." * (len(table.names) > 30)
    raise InputError(f"nothing says which column of {table.source.path} to predict; pass --target, one of {listed}")


def time_columns(table: Table, but: str = "") -> list[str]:
    """Find the columns that give each row's time, in the order that `Table.times` takes. `but` is the target."""
    parts = []
    for part in TIME_PARTS:
        if part not in table or name_key(but) == part:
            break
        parts.append(table[part].name)
    if len(parts) > 1 and table["year"].kind == "number" and np.nanmin(table["year"].numbers()) >= 1000:
        return parts
    kinds = {column.name: column.kind for column in table}
    if dated := [name for name, kind in kinds.items() if kind == "time"]:
        times = table.times(dated[:1])
        whole_days = not (times > times.astype("M8[D]")).any()
        clocks = [
            name for name, kind in kinds.items() if kind == "clock" or (kind, name_key(name)) == ("number", "hour")
        ]
        return dated[:1] + [name for name in clocks if name != but][:whole_days]
    named = [name for name, kind in kinds.items() if kind == "number" and name_key(name) in TIME_NAMES and name != but]
    return [name for name in named if table[name].holds_dates()][:1]


@dataclass(frozen=True)
class _TimeAxis:
    """A table's time columns, and how its rows are spaced in time."""

    columns: list[str]
    times: np.ndarray
    series: str | None  # the column that tells apart several time series
    series_codes: np.ndarray
    step: str | None  # None if the times are not evenly spaced

    @property
    def span_seconds(self) -> float:
        return float((np.nanmax(self.times) - np.nanmin(self.times)) / np.timedelta64(1, "s"))

    @property
    def step_seconds(self) -> float:
        return step_seconds(self.step) if self.step else DAY

    @property
    def cycles(self) -> dict[str, int]:
        """The calendar cycles that last over two steps, with their lengths in seconds."""
        yearly = "month" if self.step_seconds > 7 * DAY else "yearday"
        lengths = {"hour": DAY, "weekday": 7 * DAY, yearly: YEAR}
        return {name: length for name, length in lengths.items() if length > 2 * self.step_seconds}


def _time_axis(table: Table, target: Column) -> _TimeAxis | None:
    columns = time_columns(table, but=target.name)
    if not columns:
        return None
    times = table.times(columns)
    series = _series_column(table, times)
    codes = series_codes(table, series)
    return _TimeAxis(columns, times, series, codes, usual_step(times, codes))


def _add_time(found: Suggestion, table: Table, target: Column, horizon: int | None) -> None:
    """Add the time columns and calendar inputs, and a forecast if one was asked for or suits the target."""
    axis = _time_axis(table, target)
    if horizon and not (axis and axis.step):
        raise InputError(f"{table.source.path} has no evenly spaced times, which a forecast needs; drop --horizon")
    if not axis or not (axis.step or table.source.since or table.source.until):
        return
    calendar = [name for name, length in axis.cycles.items() if length <= 1.1 * axis.span_seconds]
    found.settings |= {"time": axis.columns, "calendar": calendar}
    if horizon is None and found.settings["predicts"] == "number" and _follows_its_past(target, axis):
        horizon = 1
        found.notes.append(
            f"{target.name} is forecast {axis.step} ahead; pass --horizon 0 to predict it from its own row"
        )
    if horizon:
        _add_forecast(found, target, axis, horizon)
        if not table.source.since:
            found.notes.append("sellers may train on the period that scores them; pass --since DATE to prevent that")


def _add_forecast(found: Suggestion, target: Column, axis: _TimeAxis, horizon: int) -> None:
    found.settings |= {"step": axis.step, "horizon": horizon, "impute": "last"}
    if axis.series:
        found.settings["series"] = axis.series
    if found.settings["predicts"] == "number":
        found.settings |= {"reference": target.name, "lags": {target.name: _lags(axis, horizon)}}


def _lags(axis: _TimeAxis, horizon: int) -> list[int]:
    """Choose lags of 1 to 3 steps and, given over three seasons of rows, one season before the row and its target."""
    season = round(min(axis.cycles.values(), default=0) / axis.step_seconds)
    seasonal = (season - horizon, season) if 3 * season * axis.step_seconds < axis.span_seconds else ()
    return sorted({1, 2, 3, *(lag for lag in seasonal if lag > 0)})


def _series_column(table: Table, times: np.ndarray) -> str | None:
    """Find a column that tells apart rows with the same time, if many rows share one."""

    def repeats(name: str | None) -> bool:
        return bool(Timeline(times, series_codes(table, name), "1s").repeated.mean() > MAX_REPEATED_SHARE)

    if not repeats(None):
        return None
    few = [column for column in table if len(column.labels()[0]) <= len(table) / 10]
    return next((c.name for c in sorted(few, key=lambda c: c.kind != "text") if not repeats(c.name)), None)


def _follows_its_past(target: Column, axis: _TimeAxis) -> bool:
    """Whether the previous value is a better guess of the next than the mean is."""
    if not axis.step:
        return False
    values = _values(target)
    change = Timeline(axis.times, axis.series_codes, axis.step).at(values, 1) - values
    change = change[~np.isnan(change)]
    return len(change) >= MIN_SERIES_ROWS and bool(np.mean(change**2) < np.nanvar(values))


def _add_inputs(found: Suggestion, table: Table, target: Column) -> None:
    """Add the other columns as inputs. Likely ids and copies of the target are used only if nothing else is left."""
    settings = found.settings
    forecast = bool(settings.get("horizon"))
    taken = {*settings.get("time", ()), settings.get("series"), None if forecast else target.name}
    columns = [table[name] for name in table.names if name not in taken]
    unusable = {column.name: reason for column in columns if (reason := _reason_unusable(column))}
    doubtful = {
        column.name: reason
        for column in columns
        if column.name not in unusable
        and column.name != target.name
        and (reason := _reason_id(column) or (None if forecast else _reason_leak(column, target, settings["predicts"])))
    }
    left_out = unusable | doubtful if len(unusable) + len(doubtful) < len(columns) else unusable
    inputs = [column for column in columns if column.name not in left_out]
    if not inputs and not settings.get("calendar"):
        raise InputError(f"{table.source.path} has no column to predict {target.name} from; add numbers or categories")
    settings["numbers"] = [column.name for column in inputs if column.kind == "number"]
    settings["categories"] = {column.name: _recurring_labels(column) for column in inputs if column.kind == "text"}
    found.notes += [f"left out {name}: {reason}" for name, reason in left_out.items()]


def _reason_unusable(column: Column) -> str | None:
    if column.kind in ("time", "clock"):
        return "it holds times"
    values = _values(column)
    known = values[~np.isnan(values)]
    if len(known) < 0.1 * len(values):
        return "it is empty, or nearly"
    if known.min() == known.max():
        return "it has one value"
    if column.kind == "text" and len(np.unique(known)) > min(MAX_CATEGORIES, max(2, 0.6 * len(known))):
        return "it has too many different texts for a category"
    return None


def _reason_id(column: Column) -> str | None:
    values = _values(column)
    known = values[~np.isnan(values)]
    if (known % 1).any():
        return None
    distinct = np.unique(known)
    is_counter = column.kind == "number" and len(distinct) == len(known) == distinct[-1] - distinct[0] + 1 >= 10
    return (
        "it looks like an id"
        if is_counter or (ID_NAME.search(column.name) and len(distinct) > len(known) / 2)
        else None
    )


def _reason_leak(column: Column, target: Column, predicts: str) -> str | None:
    pairs = np.stack([_values(column), _values(target)])
    pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    sizes = [len(np.unique(side)) for side in pairs]
    if pairs.shape[1] < 20 or min(sizes) < 2:
        return None
    if predicts == "class":
        same = sizes[0] == sizes[1] == np.unique(pairs, axis=1).shape[1]
    else:
        same = column.kind == "number" and abs(np.corrcoef(pairs)[0, 1]) > 0.99999
    return "it is the target under another name" if same else None


def _values(column: Column) -> np.ndarray:
    """Return a column's numbers, or the indices of its labels, with NaN for a missing value."""
    if column.kind == "number":
        values = column.numbers()
        return np.where(np.abs(values) > MAX_MAGNITUDE, np.nan, values)
    codes = column.labels()[1]
    return np.where(codes < 0, np.nan, codes)


def _recurring_labels(column: Column) -> list[str]:
    """List the labels that at least two rows have. Categories are published, and a unique one could expose its row."""
    labels, codes = column.labels()
    counts = dict.fromkeys(map(label_key, labels), 0)
    for code, count in enumerate(np.bincount(codes[codes >= 0]).tolist()):
        counts[label_key(labels[code])] += count
    return [label for label in distinct_labels(column) if counts[label_key(label)] > 1]
