"""A Hi-GAS task file and its validation rows, drafted from the files of all its companies."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trainer.base.errors import InputError
from trainer.data.source import Source
from trainer.data.table import Table, read_table
from trainer.data.timeline import step_seconds, usual_step
from trainer.higas.participants import Participant
from trainer.higas.station_data import DAY, season, time_column
from trainer.round.transitions import noise_floor, start
from trainer.task.bundle import ValidationBundle
from trainer.task.task_file import TaskFile
from trainer.workflows.draft import NOISE_MARGIN, Draft, draft_from

VALIDATION_FILE = "validation.csv"
TEST_PART = 0.25  # of the times, unless a gap between heating seasons offers a better cut
# Of each of several simulated companies. A buyer with all their test rows does better alone, and pays nothing.
BUYERS_ROWS = 100
LONG_GAP = np.timedelta64(100, "D")


def draft_higas(
    folder: Path,
    companies: list[Participant],
    higas: Mapping[str, Any],
    target: str | None,
    test_since: str | None,
    *,
    simulated: bool,
) -> Draft:
    """Draft a task file for `folder` with `higas` as its [higas] table, and write its validation rows there."""
    most_rows = BUYERS_ROWS if simulated and len(companies) > 1 else None
    settings = forecast_settings(folder, companies, target, test_since, most_rows) | {"higas": higas}
    task = TaskFile.parse(settings, "the drafted task")
    state = start(ValidationBundle.from_task(task, folder))
    # A least gain just above noise, and a target of no error, so that the price rises with every gain.
    drafted = draft_from(task, state, (), float(f"{NOISE_MARGIN * noise_floor(state):.3g}"), 0)
    drafted.document.add("higas", higas)
    return drafted


def forecast_settings(
    folder: Path,
    companies: list[Participant],
    target: str | None = None,
    test_since: str | None = None,
    most_rows: int | None = None,
) -> dict[str, Any]:
    """Write the validation rows into `folder`, and return a task file's settings but for [higas] and [market].

    The usage is the last column of numbers unless `target` names it, and the inputs are the columns that all companies
    have. The validation rows are the companies' test rows, or the first `most_rows` of each. That suits only a
    user who holds all their files.
    """
    tables = [read_table(company.source) for company in companies]
    time = time_column(tables[0])
    numbers = [c.name for c in tables[0] if c.kind == "number" and all(c.name in table for table in tables)]
    if not numbers:
        raise InputError("the companies' files share no column of numbers; give the usage one name in all")
    target = tables[0][target].name if target else numbers[-1]
    numbers = [*(name for name in numbers if name != target), target]
    times = [table.times([time]) for table in tables]
    distinct = np.unique(np.concatenate(times))
    distinct, own = distinct[~np.isnat(distinct)], np.unique(times[0])
    if not (step := usual_step(own, np.zeros(len(own)))):
        raise InputError(f"the rows of {companies[0].source.path} are not evenly spaced in time; resample them")
    since: Any = Source.parse({"path": ".", "since": test_since}, "--test-since").since or _test_start(distinct).item()
    seconds, cycle = step_seconds(step), season(step)
    data = {
        "validation": VALIDATION_FILE,
        "target": target,
        "numbers": numbers,
        "time": [time],
        "series": "company's number",
        "step": step,
        "horizon": 1,
        "reference": target,
        "lags": {target: sorted({1, 2, max(cycle - 1, 1), cycle})},
        "calendar": ["hour"] if seconds < DAY else ["weekday"] if seconds < 7 * DAY else ["month"],
        "impute": "last",
        "bounds": {"min": 0},
        "since": since,
    }
    rows: list[list[Any]] = [[data["series"], time, *numbers]]
    for number, (table, own) in enumerate(zip(tables, times, strict=True)):
        rows += [[number, *row] for row in _test_rows(table, own, numbers, np.datetime64(since))[:most_rows]]
    with (folder / VALIDATION_FILE).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    settings = {"model": {"hidden": [32]}, "training": {"optimizer": "adam", "learning_rate": 0.01, "min_steps": 100}}
    return {"version": 2, "title": "Hi-GAS", "metric": "wape", "data": data, **settings}


def _test_start(times: np.ndarray) -> np.datetime64:
    """The start of the last heating season, if most rows lie before it; otherwise that of the last quarter."""
    resumed = np.flatnonzero((gaps := np.diff(times)) > max(LONG_GAP, 3 * np.median(gaps))) + 1
    late = resumed[(resumed > len(times) / 2) & (resumed < 0.95 * len(times))]
    return times[late[-1] if len(late) else int((1 - TEST_PART) * len(times))]


def _test_rows(table: Table, times: np.ndarray, numbers: list[str], since: np.datetime64) -> list[list[Any]]:
    """A company's rows from `since` on, with the usage divided by its mean so that all companies weigh alike."""
    values = np.column_stack([table[name].numbers() for name in numbers])
    _, rows = np.unique(times, return_index=True)
    rows = rows[times[rows] >= since]
    if not (total := np.nansum(np.abs(values[rows, -1]))):
        raise InputError(f"{table.source.path} shows no usage from {since} on; pass an earlier --test-since")
    values[:, -1] *= np.isfinite(values[rows, -1]).sum() / total
    return [[times[row], *("" if np.isnan(cell) else f"{cell:.7g}" for cell in values[row])] for row in rows]
