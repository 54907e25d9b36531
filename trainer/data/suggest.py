"""A first recipe for a table, for its owner to read and edit."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trainer.base.errors import InputError
from trainer.data.column import Column
from trainer.data.examples import label_key
from trainer.data.features import MAX_MAGNITUDE, MOST_REPEATED, levels, predicts, series_codes
from trainer.data.recipe import name_key
from trainer.data.table import Table
from trainer.data.timeline import Timeline, step_seconds, usual_step

TARGET_NAMES = ("target", "label", "class", "y", "outcome")
TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
TIME_NAMES = ("date", "datetime", "timestamp", "time", "month", "period")
ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|no|nr|index|uuid|key|row)\.?$|^unnamed|^column 1$)|[a-z](Id|ID)$")
MOST_CATEGORIES = 100
FEWEST_SERIES_ROWS = 30
DAY, YEAR = 86400, 365 * 86400


@dataclass
class Suggestion:
    settings: dict[str, Any]  # fields of DataSettings
    notes: list[str] = field(default_factory=list)


def suggest(table: Table, target: str | None, horizon: int | None) -> Suggestion:
    """With no `horizon`, a number that follows its own past in a regular time series is forecast one step ahead."""
    goal = table[target or _usual_target(table)]
    if goal.kind not in ("number", "text"):
        raise InputError(f"the column {goal.name!r} holds neither numbers nor classes; choose another --target")
    if len(np.unique(_values(goal)[~np.isnan(_values(goal))])) < 2:
        raise InputError(
            f"the column {goal.name!r} has one value, so there is nothing to learn; choose another --target"
        )
    found = Suggestion({"target": goal.name, "predicts": predicts(goal)}, table.notes)
    if found.settings["predicts"] == "class":
        classes = found.settings["classes"] = levels(goal)
        if len(classes) > max(MOST_CATEGORIES, len(table) / 2):
            raise InputError(f"the column {goal.name!r} has another text in most rows; choose another --target")
    elif np.nanmin(goal.numbers()) >= 0:
        found.settings["bounds"] = {"min": 0}
    _add_time(found, table, goal, horizon)
    _add_inputs(found, table, goal)
    return found


def _usual_target(table: Table) -> str:
    if name := next((name for name in TARGET_NAMES if name in table), None):
        return name
    listed = ", ".join(table.names[:30]) + ", ..." * (len(table.names) > 30)
    raise InputError(f"nothing says which column of {table.source.path} to predict; pass --target, one of {listed}")


def time_columns(table: Table, but: str = "") -> list[str]:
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


def _add_time(found: Suggestion, table: Table, goal: Column, horizon: int | None) -> None:
    names, step = time_columns(table, but=goal.name), None
    if names:
        times = table.times(names)
        series = _series(table, times)
        codes = series_codes(table, series)
        step = usual_step(times, codes)
    if horizon and not step:
        raise InputError(f"{table.source.path} has no evenly spaced times, which a forecast needs; drop --horizon")
    numeric = found.settings["predicts"] == "number"
    if step and horizon is None and numeric and _follows_its_past(_values(goal), Timeline(times, codes, step)):
        horizon = 1
        found.notes.append(f"{goal.name} is forecast {step} ahead; pass --horizon 0 to predict it from its own row")
    if not (step or (names and (table.source.since or table.source.until))):
        return
    span = float((np.nanmax(times) - np.nanmin(times)) / np.timedelta64(1, "s"))
    seconds = step_seconds(step) if step else DAY
    periods = {"hour": DAY, "weekday": 7 * DAY, "month" if seconds > 7 * DAY else "yearday": YEAR}
    calendar = [name for name, period in periods.items() if 2 * seconds < period <= 1.1 * span]
    found.settings |= {"time": names, "calendar": calendar}
    if horizon:
        found.settings |= {"step": step, "horizon": horizon, "impute": "last"} | ({"series": series} if series else {})
        if numeric:
            season = round(min((period for period in periods.values() if period > 2 * seconds), default=0) / seconds)
            seasonal = [lag for lag in (season - horizon, season) if lag > 0 and 3 * season * seconds < span]
            found.settings |= {"reference": goal.name, "lags": {goal.name: sorted({1, 2, 3, *seasonal})}}
        if not table.source.since:
            found.notes.append("sellers may train on the period that scores them; pass --since DATE to part the two")


def _series(table: Table, times: np.ndarray) -> str | None:
    """The first column that tells apart rows of the same time."""

    def repeats(name: str | None) -> bool:
        return bool(Timeline(times, series_codes(table, name), "1s").repeated.mean() > MOST_REPEATED)

    if not repeats(None):
        return None
    few = [column for column in table if len(column.labels()[0]) <= len(table) / 10]
    return next((c.name for c in sorted(few, key=lambda c: c.kind != "text") if not repeats(c.name)), None)


def _follows_its_past(values: np.ndarray, timeline: Timeline) -> bool:
    """The last value is a better guess than the mean."""
    change = timeline.at(values, 1) - values
    change = change[~np.isnan(change)]
    return len(change) >= FEWEST_SERIES_ROWS and bool(np.mean(change**2) < np.nanvar(values))


def _add_inputs(found: Suggestion, table: Table, goal: Column) -> None:
    settings = found.settings
    forecast = bool(settings.get("horizon"))
    taken = {*settings.get("time", ()), settings.get("series"), None if forecast else goal.name}
    columns = [table[name] for name in table.names if name not in taken]
    unusable = {column.name: reason for column in columns if (reason := _unusable(column))}
    doubtful = {
        column.name: reason
        for column in columns
        if column.name not in unusable
        and column.name != goal.name
        and (reason := _identifies(column) or (None if forecast else _leaks(column, goal, settings["predicts"])))
    }
    left_out = unusable | doubtful if len(unusable) + len(doubtful) < len(columns) else unusable
    inputs = [column for column in columns if column.name not in left_out]
    if not inputs and not settings.get("calendar"):
        raise InputError(f"{table.source.path} has no column to predict {goal.name} from; add numbers or categories")
    settings["numbers"] = [column.name for column in inputs if column.kind == "number"]
    settings["categories"] = {column.name: _common(column) for column in inputs if column.kind == "text"}
    found.notes += [f"left out {name}: {reason}" for name, reason in left_out.items()]


def _unusable(column: Column) -> str | None:
    if column.kind in ("time", "clock"):
        return "it holds times"
    values = _values(column)
    known = values[~np.isnan(values)]
    if len(known) < 0.1 * len(values):
        return "it is empty, or nearly"
    if known.min() == known.max():
        return "it has one value"
    if column.kind == "text" and len(np.unique(known)) > min(MOST_CATEGORIES, max(2, 0.6 * len(known))):
        return "it has too many different texts for a category"
    return None


def _identifies(column: Column) -> str | None:
    values = _values(column)
    known = values[~np.isnan(values)]
    if (known % 1).any():
        return None
    distinct = np.unique(known)
    counts = column.kind == "number" and len(distinct) == len(known) == distinct[-1] - distinct[0] + 1 >= 10
    return "it looks like an id" if counts or (ID_NAME.search(column.name) and len(distinct) > len(known) / 2) else None


def _leaks(column: Column, goal: Column, predicts: str) -> str | None:
    pairs = np.stack([_values(column), _values(goal)])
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
    if column.kind == "number":
        values = column.numbers()
        return np.where(np.abs(values) > MAX_MAGNITUDE, np.nan, values)
    codes = column.labels()[1]
    return np.where(codes < 0, np.nan, codes)


def _common(column: Column) -> list[str]:
    """Categories are published, so one that a single row has is not listed."""
    labels, codes = column.labels()
    counts = dict.fromkeys(map(label_key, labels), 0)
    for code, count in enumerate(np.bincount(codes[codes >= 0]).tolist()):
        counts[label_key(labels[code])] += count
    return [label for label in levels(column) if counts[label_key(label)] > 1]
