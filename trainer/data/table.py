"""A CSV, TSV, workbook or Parquet file as typed columns."""

import difflib
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.base.errors import InputError
from trainer.data import dates, layout
from trainer.data.column import Column, TableContext
from trainer.data.examples import label_indices
from trainer.data.formats import read_cells
from trainer.data.options import spell_option
from trainer.data.recipe import name_key
from trainer.data.source import Source

TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
REMARK = re.compile(r"^[#*(©]|: |^(\S+ ){4}|^(?i:source|note|end of)|\brows\b")
MAX_FOOTNOTES = 20


def read_table(source: Source | Path) -> "Table":
    """Read a CSV, TSV, workbook or Parquet file.

    For example `table = read_table(path)`, then `table["heat"].numbers()` and `table.times(["date", "hour"])`.
    """
    source = source if isinstance(source, Source) else Source(path=source)
    return Table(source, read_cells(source))


class Table:
    """A file's data rows, as columns that are found by name in any letter case.

    A column is parsed only when asked for, so a fault in an unused one does no harm. `rows` numbers the rows as a
    spreadsheet would. `notes` says what was left out or assumed.
    """

    def __init__(self, source: Source, cells: layout.Cells) -> None:
        self.source, self.notes, self._separator = source, list(cells.notes), cells.separator
        named = [
            (" ".join(name.split()) or f"column {place}", column)
            for place, (name, column) in enumerate(zip(cells.names, cells.columns, strict=True), 1)
            if name.strip() or not _blank(column).all()
        ]
        self.names, self._columns = [name for name, _ in named], [column for _, column in named]
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            self._places.setdefault(name_key(name), []).append(place)
        self.rows = np.arange(len(cells.columns[0]) if cells.columns else 0) + cells.first_row
        if named and len(self) and cells.first_row > 1:  # Parquet has no header row, and only data rows
            self._keep_rows(self._data_rows())
        if not named or not len(self):
            raise InputError(f"{source.path} has no rows; name a file with a header and rows below it")
        for name, value in source.where.items():
            labels, codes = self[name].labels()
            self._keep_rows(np.append(label_indices(labels, [value]), -1)[codes] == 0)
            if not len(self):
                raise InputError(
                    f"no row of {source.path} has {value!r} in the column {name!r}; correct --where (where in a file)"
                )

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._places

    def __iter__(self) -> Iterator[Column]:
        return map(self._column, range(len(self.names)))

    def __getitem__(self, name: str) -> Column:
        self.require([name])
        first, *others = self._places[name_key(name)]
        if others:
            raise InputError(f"{self.source.path} has {len(others) + 1} columns named {name!r}; rename all but one")
        return self._column(first)

    def require(self, names: Sequence[str]) -> None:
        """Raise an error that lists any of these columns that the table lacks."""
        if absent := [name for name in dict.fromkeys(names) if name not in self]:
            close = difflib.get_close_matches(name_key(absent[0]), self._places, n=1)
            listed = ", ".join(self.names[:12]) + ", ..." * (len(self.names) > 12)
            hint = f"is it {self.names[self._places[close[0]][0]]!r}?" if close else f"it has {listed}"
            lacking = ", ".join(map(repr, absent[:8])) + ", ..." * (len(absent) > 8)
            raise InputError(f"{self.source.path} has no column {lacking} ({hint}); add or rename it")

    def times(self, names: Sequence[str]) -> np.ndarray:
        """Return each row's time as datetime64[s].

        `names` is one column; a date and a time of day or hour; or year, month, day and so on, as far as they go.
        """
        first, *rest = (self[name] for name in names)
        if not rest:
            return first.times()
        if first.kind == "time" or rest[0].kind == "clock" or np.nanmax(first.numbers(), initial=0) > 9999:
            parts, start = [], first.times().astype("M8[D]").astype("M8[s]")
        else:
            parts, rest = [first.numbers(), _months(rest[0]), *(day.numbers() for day in rest[1:2])], rest[2:]
            start = dates.compose(parts[0], parts[1], parts[2] if parts[2:] else np.ones(1), np.zeros(1))
        seconds = np.zeros(len(self))
        for column, unit in zip(rest, (3600, 60, 1, 0, 0), strict=False):
            seconds += column.times_of_day() if column.kind == "clock" else column.numbers() * unit
        known = ~np.isnan(sum(parts, seconds)) & (bool(parts) | ~np.isnat(start))
        if (bad := known & (np.isnat(start) | (seconds < 0) | (seconds > 86400))).any():
            where = f"{self.source.path}, row {self.rows[bad.argmax()]}"
            raise InputError(
                f"{where}: {', '.join(names)} do not make a time; correct the row, or the order of the time columns"
            )
        return np.where(known, start + np.where(known, seconds, 0).astype(np.int64), dates.NAT)

    def note(self, text: str) -> None:
        """Record a note for the user, once."""
        if text not in self.notes:
            self.notes.append(text)

    def _column(self, place: int) -> Column:
        context = TableContext(self.source, self.rows, self.note, self._usual_decimal)
        return Column(self.names[place], self._columns[place], context)

    @cached_property
    def _proven_decimal_marks(self) -> set[str]:
        return set().union(*(column.proven_decimal_marks() for column in self))

    def _usual_decimal(self, mark: str) -> str:
        """Choose the decimal mark for a column whose cells all look like 1.234 or 1,234, with `mark` in them.

        The other columns decide if they can. Otherwise a point is a decimal mark, except between semicolons, which hint
        at decimal commas. An empty result means that it stays ambiguous.
        """
        if len(self._proven_decimal_marks) == 1:
            return min(self._proven_decimal_marks)
        return "." if mark == "." and self._separator != ";" and not self._proven_decimal_marks else ""

    def _keep_rows(self, mask: np.ndarray) -> None:
        if not mask.all():
            self.rows, self._columns = self.rows[mask], [column.filter(mask) for column in self._columns]

    def _data_rows(self) -> np.ndarray:
        """Mark the data rows, leaving out empty rows, units, a repeated header, and totals or remarks at the foot."""
        empty = header = np.arange(len(self))
        for name, column in zip(self.names, self._columns, strict=True):
            if len(empty):
                empty = empty[_blank(column.take(empty))]
            if len(header) and not name.startswith("column "):
                cells = pc.utf8_trim(column.take(header).cast(pa.string()), " \ufeff")
                header = header[pc.equal(cells, name).fill_null(False).to_numpy()]
        body = np.ones(len(self), bool)
        body[empty] = body[header] = False
        if len(header):
            self.notes.append(f"left out {len(header):,} rows that repeat the header")
        filled = np.flatnonzero(body).tolist()
        if len(filled) > 2 and layout.is_units(self._row(filled[0]), self._row(filled[1])):
            body[filled[0]] = False
            row, cells = str(self.rows[filled[0]]), ", ".join(filter(None, self._row(filled[0])))[:40]
            self.note(
                f"left out row {row} ({cells!r}) as units; if it is the header, set {spell_option('header_row', row)}"
            )
        for place in filled[:0:-1][:MAX_FOOTNOTES]:
            cells = self._row(place)
            first = next(filter(None, cells), "")
            remark = len(cells) > 1 and not any(cells[1:]) and REMARK.search(first)
            if not (remark or (name_key(first).rstrip(":") in TOTALS and self._occurs_once(cells.index(first), first))):
                break
            body[place] = False
            self.notes.append(f"left out row {self.rows[place]} ({first[:40]!r}) as a footer")
        return body

    def _row(self, place: int) -> list[str]:
        return [str(cells[place].as_py()).strip() if cells[place].is_valid else "" for cells in self._columns]

    def _occurs_once(self, place: int, cell: str) -> bool:
        return pc.sum(pc.match_substring(self._columns[place], cell)).as_py() == 1


def _blank(cells: pa.ChunkedArray) -> np.ndarray:
    return (
        (pc.equal(pc.utf8_trim_whitespace(cells), "") if cells.type == pa.string() else cells.is_null())
        .fill_null(True)
        .to_numpy()
    )


def _months(column: Column) -> np.ndarray:
    if column.kind != "text":
        return column.numbers()
    labels, codes = column.labels()
    return np.array([*(dates.MONTH_NAMES.get(name_key(label), 0) for label in labels), np.nan])[codes]
