"""Who is who in a folder of companies' and stations' files, and a task that fits them."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainer.base.errors import InputError
from trainer.data.recipe import key
from trainer.data.source import Source
from trainer.data.table import Table, read_table
from trainer.data.timeline import step_seconds, usual_step
from trainer.higas.strategy import DAY, season, time_column

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet")
TESTED = 0.25  # of the times, unless a summer's gap offers a better cut
LONG_GAP = np.timedelta64(100, "D")
LAYOUT = "give each company a file, or a folder with company.csv and a file for each station"


@dataclass
class Member:
    name: str
    source: Source
    stations: list["Member"] = field(default_factory=list)


class Draft(NamedTuple):
    document: dict[str, Any]  # a task file without [market] and [higas]
    validation: list[list[Any]]

    def write_validation(self, folder: Path) -> None:
        with (folder / self.document["data"]["validation"]).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(self.validation)


def members(folder: Path, reading: dict[str, Any]) -> list[Member]:
    """A single file that holds several series is several companies."""
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder; {LAYOUT}")

    def tables(within: Path) -> list[Member]:
        paths = [path for path in sorted(within.iterdir()) if path.name.lower().removesuffix(".gz").endswith(SUFFIXES)]
        return [
            Member(Path(path.name.removesuffix(".gz")).stem, Source.parse(reading | {"path": path}, "the options"))
            for path in paths
            if not path.name.startswith((".", "~"))
        ]

    def company(within: Path) -> list[Member]:
        files = tables(within)
        own = [file for file in files if key(file.name) == "company"][:1]
        return [Member(within.name, file.source, [other for other in files if other is not file]) for file in own]

    nested = [member for each in sorted(folder.iterdir()) if each.is_dir() for member in company(each)]
    found = company(folder.resolve()) or nested or tables(folder)
    if not found:
        raise InputError(f"{folder} holds no table; {LAYOUT}")
    return _series(found[0]) if len(found) == 1 and not found[0].stations else found


def draft(companies: list[Member], target: str | None = None, test_since: str | None = None) -> Draft:
    """The usage is the last column of numbers unless it is named, and the inputs are those that all companies have.

    One user holds all these files, so the buyer's rows are the companies' test rows, each in units of its own level.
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
    since: Any = Source.parse({"path": ".", "since": test_since}, "--test-since").since or _cut(distinct).item()
    seconds, cycle = step_seconds(step), season(step)
    data = {
        "validation": "validation.csv",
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
        rows += [[number, *row] for row in _tested(table, own, numbers, np.datetime64(since))]
    settings = {"model": {"hidden": [32]}, "training": {"optimizer": "adam", "learning_rate": 0.01, "min_steps": 100}}
    return Draft({"version": 1, "title": "Hi-GAS", "metric": "wape", "data": data, **settings}, rows)


def _series(member: Member) -> list[Member]:
    table = read_table(member.source)
    times, texts = table.times([time_column(table)]), [column for column in table if column.kind == "text"]
    if len(texts) != 1 or 2 * len(np.unique(times)) > len(times):
        return [member]
    wheres = {label: member.source.where | {texts[0].name: label} for label in sorted(texts[0].labels()[0])}
    return [Member(label, member.source.model_copy(update={"where": where})) for label, where in wheres.items()]


def _cut(times: np.ndarray) -> np.datetime64:
    """The start of the last heating season, if that leaves most rows to train on."""
    resumed = np.flatnonzero((gaps := np.diff(times)) > max(LONG_GAP, 3 * np.median(gaps))) + 1
    late = resumed[(resumed > len(times) / 2) & (resumed < 0.95 * len(times))]
    return times[late[-1] if len(late) else int((1 - TESTED) * len(times))]


def _tested(table: Table, times: np.ndarray, numbers: list[str], since: np.datetime64) -> list[list[Any]]:
    values = np.column_stack([table[name].numbers() for name in numbers])
    _, rows = np.unique(times, return_index=True)
    rows = rows[times[rows] >= since]
    if not (total := np.nansum(np.abs(values[rows, -1]))):
        raise InputError(f"{table.source.path} shows no usage from {since} on; pass an earlier --test-since")
    values[:, -1] *= np.isfinite(values[rows, -1]).sum() / total
    return [[times[row], *("" if np.isnan(cell) else f"{cell:.7g}" for cell in values[row])] for row in rows]
