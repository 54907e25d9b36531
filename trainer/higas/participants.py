"""Finds the companies and their stations in a folder of data files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trainer.base.errors import InputError
from trainer.data.recipe import name_key
from trainer.data.source import Source
from trainer.data.table import read_table
from trainer.higas.station_data import time_column

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet")
LAYOUT = "give each company a file, or a folder with company.csv and a file for each station"


@dataclass
class Participant:
    """A company or a station, with its data file. A station has no `stations`."""

    name: str
    source: Source
    stations: list["Participant"] = field(default_factory=list)


def find_companies(folder: Path, reading: dict[str, Any]) -> list[Participant]:
    """The companies in `folder`, each with its stations. `reading` holds the options for reading their files.

    docs/higas.md lists the layouts. A single file that holds several series is several companies.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; {LAYOUT}")

    def tables(within: Path) -> list[Participant]:
        paths = [path for path in sorted(within.iterdir()) if path.name.lower().removesuffix(".gz").endswith(SUFFIXES)]
        return [
            Participant(Path(path.name.removesuffix(".gz")).stem, Source.from_options(path, reading))
            for path in paths
            if not path.name.startswith((".", "~"))
        ]

    def company(within: Path) -> list[Participant]:
        files = tables(within)
        own = [file for file in files if name_key(file.name) == "company"][:1]
        return [Participant(within.name, file.source, [other for other in files if other is not file]) for file in own]

    nested = [member for each in sorted(folder.iterdir()) if each.is_dir() for member in company(each)]
    found = company(folder.resolve()) or nested or tables(folder)
    if not found:
        raise InputError(f"{folder} holds no table; {LAYOUT}")
    return _series(found[0]) if len(found) == 1 and not found[0].stations else found


def _series(member: Participant) -> list[Participant]:
    """Split a file into one company for each name in its one text column, if its times repeat."""
    table = read_table(member.source)
    times, texts = table.times([time_column(table)]), [column for column in table if column.kind == "text"]
    if len(texts) != 1 or 2 * len(np.unique(times)) > len(times):
        return [member]
    wheres = {label: member.source.where | {texts[0].name: label} for label in sorted(texts[0].labels()[0])}
    return [Participant(label, member.source.model_copy(update={"where": where})) for label, where in wheres.items()]
