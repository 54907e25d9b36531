"""Where a table lies in its file: what separates the cells, and which row names the columns."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from statistics import median_high, mode

import pyarrow as pa

from trainer.base.errors import InputError
from trainer.data.options import spell_option
from trainer.data.source import Source

HEAD_BYTES = 2**20
HEAD_ROWS = 200
SEPARATORS = "\t;|,"  # the first wins a tie: a comma may also be a decimal mark
NO_VALUE = ("na", "n/a", "nan", "null")
FIGURE = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TeE]*")  # a number or a date


@dataclass(frozen=True)
class Cells:
    names: list[str]
    columns: list[pa.ChunkedArray]  # text, or numbers where the format stores them
    first_row: int  # the number that a spreadsheet would show beside the first cells
    separator: str = ""
    notes: tuple[str, ...] = ()


def split(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def find_separator(head: str) -> str:
    """The one that splits a long run of rows evenly, from earliest on: a mark inside the cells misses the header."""
    runs = {separator: _longest_run(head, separator) for separator in SEPARATORS}
    longest = max(map(len, runs.values()))
    if not longest:
        rows = [row for row in islice(split(head, " "), HEAD_ROWS) if row]
        return " " if len(set(map(len, rows))) == 1 and not all(map(_wordy, rows)) else ","

    def start(separator: str) -> int:
        usual = mode(width for _, width in runs[separator])
        return next(line for line, width in runs[separator] if width >= usual)

    return min((separator for separator, run in runs.items() if 2 * len(run) > longest), key=start)


def _longest_run(head: str, separator: str) -> list[tuple[int, int]]:
    """Of rows with several cells, each as its place and its number of cells. Empty lines do not end a run."""
    try:
        rows = [(place, len(row)) for place, row in enumerate(islice(split(head, separator), HEAD_ROWS)) if any(row)]
    except csv.Error:
        return []
    return max((list(run) for several, run in groupby(rows, lambda row: row[1] > 1) if several), key=len, default=[])


def find_header(source: Source, top: list[list[str]]) -> int:
    """The place of the first row that names the columns in use. Rows above it are titles."""
    rows = {place: [cell.strip() for cell in row] for place, row in enumerate(top) if any(map(str.strip, row))}
    if source.header_row:
        if source.header_row - 1 not in rows:
            raise InputError(
                f"row {source.header_row} of {source.path} is empty; correct {spell_option('header_row', 'N')}"
            )
        return source.header_row - 1
    if not rows:
        raise InputError(f"{source.path} is empty; name a file with a header and rows")
    places = list(rows)
    filled = {place: sum(map(bool, row)) for place, row in rows.items()}
    usual = median_high(filled[place] for place in places[len(places) // 2 :])
    last_figures = max((place for place in places if not _wordy(rows[place])), default=0)
    for place, following in zip(places, [*places[1:], places[-1]], strict=True):
        row, below = rows[place], rows[following]
        named = filled[place] + (not row[0] and filled[place] > 1)  # an index column has no name
        if named < usual and (named <= max(2, usual / 2) or _wordy(below)):
            continue
        header_below = _wordy(below) and following < last_figures and filled[following] >= named
        header_below &= not any(cell.lower() in NO_VALUE for cell in below)
        like_a_title = following > place + 1 or row[0].startswith("#") or row[0].endswith(":") or not _wordy(row)
        if header_below and (like_a_title or filled[following] > named):
            continue
        if _is_data(row, below):
            break
        return place
    raise InputError(
        f"{source.path} seems to have no row that names its columns; add one, or set {spell_option('header_row', 'N')}"
    )


def _wordy(row: list[str]) -> bool:
    return not any(map(FIGURE.fullmatch, row))


def is_units(row: list[str], below: list[str]) -> bool:
    """A row under the header with words such as kWh above several figures, and nothing above text but the like."""
    pairs = [(cell, bool(FIGURE.fullmatch(under))) for cell, under in zip(row, below, strict=True) if cell]
    units = [cell for cell, figure in pairs if figure and cell.lower() not in NO_VALUE]
    others = [cell for cell, figure in pairs if not figure and cell[0] not in "-[("]
    return _wordy(row) and len(units) > 1 and not others


def _is_data(row: list[str], below: list[str]) -> bool:
    """It has figures wherever the next row has, and they do not count up, as years or column numbers do."""
    figures = [cell for cell in row if FIGURE.fullmatch(cell)]
    if len(figures) > 2 and all(cell.isdecimal() and len(cell) < 9 for cell in figures):
        steps = {int(right) - int(left) for left, right in pairwise(figures)}
        if len(steps) == 1 and steps.pop() > 0:
            return False
    pairs = [(cell, under) for cell, under in zip(row, below, strict=False) if cell not in ("", "NA")]
    return bool(figures) and all(FIGURE.fullmatch(cell) for cell, under in pairs if FIGURE.fullmatch(under))
