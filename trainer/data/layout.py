"""Where a table lies in its file: what separates the cells, and which row names the columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

from trainer.data.source import Source, setting
from trainer.errors import InputError

HEAD_BYTES = 2**20
HEAD_ROWS = 200
SEPARATORS = "\t;|,"  # the first wins a tie: a comma may also be a decimal mark
FIGURE = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TeE]*")  # a number or a date


def split(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def find_separator(head: str) -> str:
    """The one that gives most rows the same number of cells."""

    def regularity(separator: str) -> int:
        try:
            rows = [row for row in islice(split(head, separator), HEAD_ROWS) if len(row) > 1]
        except csv.Error:
            return 0
        # Ragged rows count too, or a mark inside the cells of one column could win over a ragged file's separator.
        return 2 * len(rows) + max(Counter(map(len, rows)).values(), default=0)

    return max(SEPARATORS, key=regularity)


def find_header(source: Source, top: list[list[str]]) -> int:
    """The place of the first row that names the columns in use. Rows above it are titles."""
    rows = {place: [cell.strip() for cell in row] for place, row in enumerate(top) if any(map(str.strip, row))}
    if source.header_row:
        if source.header_row - 1 not in rows:
            raise InputError(f"row {source.header_row} of {source.path} is empty; correct {setting('header_row', 'N')}")
        return source.header_row - 1
    if not rows:
        raise InputError(f"{source.path} is empty; name a file with a header and rows")
    places = list(rows)
    filled = {place: {index for index, cell in enumerate(row) if cell} for place, row in rows.items()}
    lower = [len(filled[place]) for place in places[len(places) // 2 :]]
    usual = sorted(lower)[len(lower) // 2]
    for place, following in pairwise(places):
        row, below = rows[place], rows[following]
        named = len(filled[place]) + (not row[0] and len(filled[place]) > 1)  # an index column has no name
        if named < usual and not (named > max(2, usual / 2) and not _wordy(below)):
            continue
        if _wordy(below) and not all(_wordy(rows[later]) for later in places if later > following):
            apart, comment = following > place + 1, row[0].startswith("#")
            if len(filled[following]) >= named and (
                apart or comment or len(filled[following]) > named or not _wordy(row)
            ):
                continue
        if _is_data(row, below):
            break
        return place
    else:
        if len(places) <= 2 and not _is_data(rows[places[0]], rows[places[-1]]):
            return places[0]
    raise InputError(
        f"{source.path} seems to have no row that names its columns; add one, or set {setting('header_row', 'N')}"
    )


def _wordy(row: list[str]) -> bool:
    return not any(map(FIGURE.fullmatch, row))


def _is_data(row: list[str], below: list[str]) -> bool:
    """It has figures wherever the next row has, and they do not count up, as years or column numbers do."""
    figures = [cell for cell in row if FIGURE.fullmatch(cell)]
    if len(figures) > 2 and all(cell.isdecimal() and len(cell) < 9 for cell in figures):
        steps = {int(right) - int(left) for left, right in pairwise(figures)}
        if len(steps) == 1 and steps.pop() > 0:
            return False
    pairs = [(cell, under) for cell, under in zip(row, below, strict=False) if cell not in ("", "NA")]
    return bool(figures) and all(FIGURE.fullmatch(cell) for cell, under in pairs if FIGURE.fullmatch(under))
