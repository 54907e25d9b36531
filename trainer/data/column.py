"""One column's cells as numbers, times or labels. What cannot be read in exactly one way is an error."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.base.errors import InputError
from trainer.data import dates, numerals
from trainer.data.layout import NO_VALUE
from trainer.data.options import spell_option
from trainer.data.recipe import name_key
from trainer.data.source import Source

Kind = Literal["number", "time", "clock", "text", "empty"]
MISSING = ("", *NO_VALUE, "#n/a", "<na>", "\\n")
# These mean no value among numbers and times. In a text column they are ordinary labels.
PLACEHOLDERS = (
    *("none", "nat", "n.a.", "-", "--", "\u2013", "\u2014", "?", ".", "..", "..."),
    *("inf", "-inf", "+inf", "infinity", "-infinity", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
SAMPLE = 1000  # cells that are looked at to judge a column


@dataclass(frozen=True)
class TableContext:
    """What a column needs from the table that it belongs to."""

    source: Source
    rows: np.ndarray  # each cell's row number, as a spreadsheet shows it
    note: Callable[[str], None]  # tells the user what was assumed
    usual_decimal: Callable[[str], str]  # see Table._usual_decimal


class Column:
    """A named column of a table, parsed only when it is asked for as numbers, times or labels."""

    def __init__(self, name: str, cells: pa.ChunkedArray, table: TableContext) -> None:
        self.name, self._cells, self._table, self._rows, self._source = name, cells, table, table.rows, table.source
        self._numeric_type = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)

    @cached_property
    def kind(self) -> Kind:
        """What most of the cells hold. Reading the column as that kind reports any cell that does not fit."""
        if name_key(self.name) in map(name_key, self._source.text):
            return "text"
        if self._plain_numbers is not None:
            return "empty" if np.isnan(self._plain_numbers).all() else "number"
        if not (self._codes >= 0).any():
            return "empty"
        counts = np.bincount(self._codes + 1, minlength=len(self._distinct) + 1)[1:] * self._must_parse
        sample = np.flatnonzero(counts)
        sample = sample[:: len(sample) // SAMPLE + 1]
        if not len(sample):
            return "text"
        cells, counts = self._distinct.take(sample), counts[sample]
        bare = numerals.normalise(cells)
        readable: dict[Kind, np.ndarray] = {"number": numerals.is_number(bare, ".") | numerals.is_number(bare, ",")}
        if not readable["number"].all():
            readable["time"] = ~np.isnat(next(iter(dates.parse_by_order(cells, None).values())))
            readable["clock"] = ~np.isnan(dates.parse_clock(cells))
        kind = max(readable, key=lambda kind: counts[readable[kind]].sum())
        share, others = counts[readable[kind]].sum() / counts.sum(), (~readable[kind]).sum()
        few_strays = others <= 3 and (share >= 0.5 or readable[kind].sum() > 10)
        if share >= 0.9 or few_strays:
            return kind
        if share > 0.5:
            example = cells[int((~readable[kind]).argmax())].as_py()[:60]
            self._table.note(f"{self.name} is read as text, because it has cells such as {example!r} among its {kind}s")
        return "text"

    def numbers(self) -> np.ndarray:
        """Parse the cells as float64, with NaN for a missing value."""
        if self._plain_numbers is not None:
            return self._plain_numbers
        cells = numerals.normalise(self._distinct)
        decimal = self._source.decimal or self._decimal_mark(cells)
        fits = numerals.is_number(cells, decimal) & self._must_parse
        self._require(fits, "a number")
        values = np.full(len(cells) + 1, np.nan)
        values[:-1][fits] = numerals.parse(cells.filter(fits), decimal)
        values = self._without_markers(values)
        return (values / self._unit_divisor(np.nan_to_num(values[:-1]) != 0))[self._codes]

    def times(self) -> np.ndarray:
        """Parse the cells as datetime64[s], with NaT for a missing value."""
        if self.kind == "number":
            values = self.numbers()
            times = dates.from_numbers(values)
            if (bad := np.isnat(times) & ~np.isnan(values)).any():
                raise self._error(int(bad.argmax()), "is not a date", "correct it, or name another time column")
            return times
        found = dates.parse_by_order(self._distinct, self._source.date_order)
        times, *others = found.values()
        self._require(~np.isnat(times), "a date")
        if others:
            place = self._first_row((times != others[0]) & self._must_parse)
            cures = " or ".join(spell_option("date_order", order) for order in found)
            raise self._error(
                place, "can be read as more than one date, and no other row settles the order", f"set {cures}"
            )
        return np.append(np.where(self._must_parse, times, dates.NAT), dates.NAT)[self._codes]

    def holds_dates(self) -> bool:
        """Whether a column of numbers spells dates of the last two centuries, as 202103 does."""
        values = self.numbers()
        values = values[~np.isnan(values)]
        times = dates.from_numbers(values)
        return bool(values.min() > 2e4 and ((times > np.datetime64("1800")) & (times < np.datetime64("2100"))).all())

    def times_of_day(self) -> np.ndarray:
        """Parse the cells as seconds since midnight, with NaN for a missing value."""
        seconds = dates.parse_clock(self._distinct)
        self._require(~np.isnan(seconds), "a time of day")
        return np.append(seconds, np.nan)[self._codes]

    def labels(self) -> tuple[list[str], np.ndarray]:
        """Return the distinct cells, and each row's index into them, which is -1 for a missing value."""
        return self._distinct.to_pylist(), self._codes

    def missing(self) -> np.ndarray:
        """Return a mask of the rows whose cell is empty or a missing-value marker."""
        return self._codes < 0

    def proven_decimal_marks(self) -> set[str]:
        """Return the decimal marks that this column's cells leave no doubt about, as 0,5 does for the comma."""
        if self._numeric_type:
            return set()
        return numerals.proven_marks(numerals.normalise(self._distinct[:SAMPLE])) if self.kind == "number" else set()

    @cached_property
    def _plain_numbers(self) -> np.ndarray | None:
        """The fast path: the values, if they are stored as numbers or written like 1234.5. Otherwise None."""
        cells = self._cells
        if self._numeric_type:
            return self._without_markers(cells.cast(pa.float64(), safe=False).to_numpy())
        if self._source.decimal == "," or cells.type != pa.string():
            return None
        cells = pc.if_else(pc.is_in(cells, pa.array(["", "NA", *self._source.missing])), None, cells)
        head = cells[:SAMPLE].combine_chunks()
        try:
            head.cast(pa.float64())
            values = cells.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        if (
            "." in (self._source.decimal or numerals.proven_marks(head))
            or not pc.any(pc.match_substring(cells, ".")).as_py()
        ):
            return self._without_markers(values)
        return None

    def _without_markers(self, values: np.ndarray) -> np.ndarray:
        """Turn infinities and missing-value markers into NaN. Markers match by value, so -200 covers -200,0."""
        absent = np.isinf(values)
        if self._source.missing:
            markers = pa.array([marker.strip().replace(",", ".") for marker in self._source.missing])
            absent |= np.isin(values, numerals.parse(markers.filter(numerals.is_number(markers, ".")), "."))
        return np.where(absent, np.nan, values) if absent.any() else values

    def _unit_divisor(self, counted: np.ndarray) -> int:
        """Return 100 for a column in per cent, and otherwise 1. Refuse mixed units among the `counted` cells.

        An amount of money may leave out its currency sign.
        """
        units = numerals.units(self._distinct)
        counted = counted & (bool((units == numerals.PER_CENT).any()) | (units > 0))
        usual = np.bincount(units[counted], minlength=1).argmax()
        if (odd := counted & (units != usual)).any():
            raise self._error(self._first_row(odd), "has another unit than other rows", "use one throughout")
        if usual != numerals.PER_CENT:
            return 1
        self._table.note(f"{self.name} is in per cent, and 12% is read as 0.12")
        return 100

    def _decimal_mark(self, cells: pa.Array) -> str:
        """Find the decimal mark from this column's cells or, if they are all ambiguous, from the other columns."""
        point, comma = (numerals.is_number(cells, mark) & self._must_parse for mark in ".,")
        if (point != comma).any():
            if (point & ~comma).any() and (comma & ~point).any():
                fewer = min(point & ~comma, comma & ~point, key=np.sum)
                raise self._error(
                    self._first_row(fewer), "has another decimal mark than other rows", "use one throughout"
                )
            return "." if (point & ~comma).any() else ","
        ambiguous = numerals.matches(cells, numerals.AMBIGUOUS) & self._must_parse
        if not ambiguous.any():
            return "."
        if decimal := self._table.usual_decimal("," if numerals.matches(cells.filter(ambiguous), ",").any() else "."):
            if decimal not in (example := self._cell(self._first_row(ambiguous))):
                self._table.note(f"{self.name}: {example} is read as thousands, going by the other columns")
            return decimal
        cures = f"set {spell_option('decimal', '.')} or {spell_option('decimal', ',')}"
        raise self._error(self._first_row(ambiguous), "may be a fraction or thousands", cures)

    @cached_property
    def _encoded(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct cells, trimmed, and each row's index into them, so that each is parsed only once."""
        packed = self._cells.dictionary_encode().combine_chunks()
        distinct = pc.utf8_trim(packed.dictionary.cast(pa.string()), " \t\r\n\u00a0\u200b\ufeff")
        if numerals.matches(distinct, "^[\"'=]").any():  # ="007" and '12 from spreadsheets, or quotes after a space
            distinct = pc.replace_substring_regex(distinct, r"""^=?"([^"]*)"$|^'([-+\d.,]+)$""", r"\1\2")
        absent = np.append(_is_one_of(distinct, (*MISSING, *self._source.missing)), True)
        codes = packed.indices.fill_null(-1).to_numpy()
        return distinct, np.where(absent[codes], -1, codes)

    @property
    def _distinct(self) -> pa.Array:
        return self._encoded[0]

    @property
    def _codes(self) -> np.ndarray:
        return self._encoded[1]

    @cached_property
    def _must_parse(self) -> np.ndarray:
        """A mask of the distinct cells that must parse in a column of numbers or times."""
        used = np.zeros(len(self._distinct) + 1, bool)
        used[self._codes] = True
        return used[:-1] & ~_is_one_of(self._distinct, PLACEHOLDERS)

    def _first_row(self, flagged: np.ndarray) -> int:
        """Return the index of the first row whose cell is among the `flagged` distinct cells."""
        return int(np.append(flagged, False)[self._codes].argmax())

    def _require(self, readable: np.ndarray, what: str) -> None:
        if (stray := self._must_parse & ~readable).any():
            place = self._first_row(stray)
            cure = f"correct it, or set {spell_option('missing', self._cell(place))} if it means no value"
            if place == 0 and stray.sum() == 1:
                cure += f", or {spell_option('header_row', str(self._rows[0]))} if that row names the columns"
            raise self._error(
                place, f"is not {what}", f"{cure}, or {spell_option('text', self.name)} if the column is text"
            )

    def _cell(self, place: int) -> str:
        return str(self._cells[place].as_py()).strip()[:60]

    def _error(self, place: int, cause: str, cure: str) -> InputError:
        where = f"{self._source.path}, column {self.name!r}, row {self._rows[place]}"
        return InputError(f"{where}: {self._cell(place)!r} {cause}; {cure}")


def _is_one_of(cells: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    listed = pa.array([word.strip().lower() for word in words])
    return pc.is_in(pc.utf8_lower(cells), listed).to_numpy(zero_copy_only=False)
