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
    """A table's column names and unparsed cells, as read from its file."""

    names: list[str]
    columns: list[pa.ChunkedArray]  # text, or numbers where the format stores them
    first_row: int  # the row number of the first cells, as a spreadsheet shows it
    separator: str = ""
    notes: tuple[str, ...] = ()


def split_rows(text: str, separator: str) -> Iterator[list[str]]:
    """Split delimited text into rows of cells."""
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def find_separator(head: str) -> str:
    """Find the character that splits a long run of rows into several cells.

    If several do, the one whose run starts first wins: a character that only occurs inside cells, such as a decimal
    comma, does not split the header.
    """
    runs = {separator: _longest_run(head, separator) for separator in SEPARATORS}
    longest = max(map(len, runs.values()))
    if not longest:
        rows = [row for row in islice(split_rows(head, " "), HEAD_ROWS) if row]
        return " " if len(set(map(len, rows))) == 1 and not all(map(_has_no_figures, rows)) else ","

    def start(separator: str) -> int:
        usual = mode(width for _, width in runs[separator])
        return next(line for line, width in runs[separator] if width >= usual)

    return min((separator for separator, run in runs.items() if 2 * len(run) > longest), key=start)


def _longest_run(head: str, separator: str) -> list[tuple[int, int]]:
    """Find the longest run of rows with several cells, as pairs of index and width. Empty rows do not end a run."""
    try:
        rows = [
            (place, len(row)) for place, row in enumerate(islice(split_rows(head, separator), HEAD_ROWS)) if any(row)
        ]
    except csv.Error:
        return []
    return max((list(run) for several, run in groupby(rows, lambda row: row[1] > 1) if several), key=len, default=[])


def find_header(source: Source, top: list[list[str]]) -> int:
    """Return the index in `top`, a file's first rows, of the row that names the columns. Titles are skipped."""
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
    usual_width = median_high(_filled(rows[place]) for place in places[len(places) // 2 :])
    last_with_figures = max((place for place in places if not _has_no_figures(rows[place])), default=0)
    for place, following in pairwise([*places, places[-1]]):
        row, below = rows[place], rows[following]
        if _is_too_narrow(row, below, usual_width):
            continue
        if following < last_with_figures and _is_title_above(row, below, gap=following > place + 1):
            continue
        if _is_data(row, below):
            break
        return place
    raise InputError(
        f"{source.path} seems to have no row that names its columns; add one, or set {spell_option('header_row', 'N')}"
    )


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _header_width(row: list[str]) -> int:
    """Count the columns that a row would name. An empty first cell counts, since an index column has no name."""
    return _filled(row) + (not row[0] and _filled(row) > 1)


def _is_too_narrow(row: list[str], below: list[str], usual_width: int) -> bool:
    """Whether a row has too few cells for a header. One that lacks only a few passes if figures follow it."""
    width = _header_width(row)
    return width < usual_width and (width <= max(2, usual_width / 2) or _has_no_figures(below))


def _is_title_above(row: list[str], below: list[str], gap: bool) -> bool:
    """Whether the row below makes the better header. `gap` says that empty rows lie between the two."""
    width = _header_width(row)
    if not _has_no_figures(below) or _filled(below) < width or any(cell.lower() in NO_VALUE for cell in below):
        return False
    looks_like_title = gap or row[0].startswith("#") or row[0].endswith(":") or not _has_no_figures(row)
    return looks_like_title or _filled(below) > width


def _has_no_figures(row: list[str]) -> bool:
    """Whether no cell looks like a number or a date."""
    return not any(map(FIGURE.fullmatch, row))


def is_units(row: list[str], below: list[str]) -> bool:
    """Whether a row holds units: words such as kWh above several figures, and no plain word above a text cell."""
    pairs = [(cell, bool(FIGURE.fullmatch(under))) for cell, under in zip(row, below, strict=True) if cell]
    units = [cell for cell, figure in pairs if figure and cell.lower() not in NO_VALUE]
    others = [cell for cell, figure in pairs if not figure and cell[0] not in "-[("]
    return _has_no_figures(row) and len(units) > 1 and not others


def _is_data(row: list[str], below: list[str]) -> bool:
    """Whether a row is data rather than a header: it has figures wherever the next row has.

    Figures that count up evenly, such as years or column numbers, are taken for names.
    """
    figures = [cell for cell in row if FIGURE.fullmatch(cell)]
    if len(figures) > 2 and all(cell.isdecimal() and len(cell) < 9 for cell in figures):
        steps = {int(right) - int(left) for left, right in pairwise(figures)}
        if len(steps) == 1 and steps.pop() > 0:
            return False
    pairs = [(cell, under) for cell, under in zip(row, below, strict=False) if cell not in ("", "NA")]
    return bool(figures) and all(FIGURE.fullmatch(cell) for cell, under in pairs if FIGURE.fullmatch(under))
