"""Dates and times of day as people write them. Times are datetime64[s], with NaT where a cell is not one."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MONTH_NAMES = {name[:length]: place for place, name in enumerate(MONTHS, 1) for length in (3, 4, 9)}
CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d)?(?:[.,]\d+)?)?)? ?(?P<am_pm>[ap]\.?m\.?)?"
    r" ?(?:z|utc|gmt)? ?(?:(?P<zone_hours>[-+](?:0\d|1[0-4])):?(?P<zone_minutes>\d\d)?)?"
)
# A date has up to three fields, a, b and c, in an order that is settled later.
FIELD = r"\d{1,4}|[a-z]{3,9}"
DATE = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<a>{FIELD})(?:st|nd|rd|th)?(?P<mark>[-/. ])[ ]?"
    rf"(?P<b>{FIELD})(?:st|nd|rd|th)?(?:[-/., ]+(?P<c>\d{{1,4}})\.?(?:(?:t|_|,? +| at ){CLOCK})?)?$"
)
COMPACT = r"^(\d{4})(\d\d)(\d\d)[T _](\d\d):?(\d\d)(?::?(\d\d))?", r"\1-\2-\3 \4:\5:\6"
NAT = np.datetime64("NaT", "s")


class MatchedFields:
    """The named groups of a pattern, matched against every cell. `matched` is a mask of the cells that fit."""

    def __init__(self, cells: pa.Array, pattern: str) -> None:
        self._found = pc.extract_regex(pc.utf8_lower(cells), pattern)
        self.matched = self._found.is_valid().to_numpy(zero_copy_only=False)

    def _each(self, name: str, convert: Callable[[str], int]) -> np.ndarray:
        packed = pc.struct_field(self._found, name).fill_null("").dictionary_encode()
        return np.array([convert(text) for text in packed.dictionary.to_pylist()])[packed.indices.to_numpy()]

    def number(self, name: str) -> np.ndarray:
        """Return a group's value: 0 if it is absent, 1 to 12 for a month's name, and -1 for another word."""
        return self._each(name, lambda text: MONTH_NAMES.get(text, -1) if text.isalpha() else int(text or 0))

    def digits(self, name: str) -> np.ndarray:
        """Return a group's length in characters, or -1 for a word."""
        return self._each(name, lambda text: -1 if text.isalpha() else len(text))

    def starts(self, name: str, prefix: str) -> np.ndarray:
        """Return whether a group starts with `prefix`."""
        return self._each(name, lambda text: text.startswith(prefix))

    def seconds(self) -> np.ndarray:
        """Return the time of day in seconds since midnight, or NaN where it is not valid."""
        hour, minute, second = map(self.number, ("hour", "minute", "second"))
        is_pm, twelve_hour = self.starts("am_pm", "p"), self.digits("am_pm") != 0
        seconds = np.where(twelve_hour, hour % 12 + 12 * is_pm, hour) * 3600 + minute * 60 + second
        valid = self.matched & (minute < 60) & (second <= 60) & (seconds <= 86400) & ~(twelve_hour & (hour > 12))
        return np.where(valid, seconds, np.nan)


def compose(year: np.ndarray, month: np.ndarray, day: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Build times from their parts, with NaT where the parts make no valid date."""
    year, month, day, seconds = np.broadcast_arrays(year, month, day, seconds)
    valid = (year >= 1000) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    valid &= (seconds >= 0) & (seconds <= 86400) & (year % 1 == 0) & (month % 1 == 0) & (day % 1 == 0)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("M8[M]")
    days = months.astype("M8[D]") + np.where(valid, day - 1, 0).astype(np.int64)
    valid &= days < months + 1
    return np.where(valid, days.astype("M8[s]") + np.where(valid, seconds, 0).astype(np.int64), NAT)


def parse_clock(cells: pa.Array) -> np.ndarray:
    """Parse times of day as seconds since midnight, with NaN for any other cell."""
    fields = MatchedFields(cells, f"^{CLOCK}$")
    return np.where((fields.digits("minute") != 0) | (fields.digits("am_pm") != 0), fields.seconds(), np.nan)


def parse_by_order(cells: pa.Array, order: str | None) -> dict[str, np.ndarray]:
    """Parse dates, and return them keyed by the order of day, month and year that was used.

    Without an `order`, those that fit the most cells are used. Several entries mean that the column is ambiguous.
    """
    fields = MatchedFields(pc.replace_substring_regex(cells, *COMPACT), DATE)
    if not fields.matched.any():
        return {"": np.full(len(cells), NAT)}
    numbers = {name: fields.number(name) for name in "abc"}
    digits = {name: fields.digits(name) for name in "abc"}
    seconds, shift, dotted = fields.seconds(), _zone_shift(fields), fields.starts("mark", ".")
    monthly = digits["c"] == 0  # a month and a year, with no day

    def read(order: str) -> np.ndarray:
        # A four-digit year or a month's name fixes a cell's order, whatever `order` is.
        year_first = (digits["a"] == 4) | ((order == "ymd") & (digits["c"] != 4) & ~monthly & (digits["a"] > 0))
        month_first = ~year_first & (monthly | (digits["a"] < 0) | ((order == "mdy") & (digits["b"] > 0)))
        a, b, c = numbers.values()
        year = np.where(year_first, a, np.where(monthly, b, c))
        length = np.where(year_first, digits["a"], np.where(monthly, digits["b"], digits["c"]))
        short = (length == 2) & (~monthly | (digits["a"] < 0))
        year = np.where(short, year + np.where(year < 69, 2000, 1900), np.where(length == 4, year, 0))
        day = np.where(monthly, 1, np.where(year_first, c, np.where(month_first, b, a)))
        decimal = monthly & dotted & (digits["a"] > 0)  # 3.2021 is a number, not a month
        return compose(np.where(decimal, 0, year), np.where(month_first, a, b), day, seconds) + shift

    if order or (digits["a"][fields.matched] == 4).all():
        return {order or "ymd": read(order or "ymd")}
    orders = ["dmy"] if dotted[fields.matched].all() and not (numbers["b"] > 12).any() else ["dmy", "mdy"]
    # With two digits for the year, it may come first, unless the first field varies more than the last, as days do.
    short = fields.matched & (digits["a"] == 2) & (digits["c"] == 2)
    if short.any() and len(np.unique(numbers["a"][short])) <= len(np.unique(numbers["c"][short])):
        orders.append("ymd")
    found = {order: read(order) for order in orders}
    failures = {order: np.isnat(times).sum() for order, times in found.items()}
    best = {times.tobytes(): order for order, times in found.items() if failures[order] == min(failures.values())}
    return {order: found[order] for order in best.values()}


def _zone_shift(fields: MatchedFields) -> np.ndarray:
    """Return the seconds that bring each time to the column's smallest UTC offset.

    Summer time then leaves no gap, and repeats no hour.
    """
    zoned = fields.digits("zone_hours") > 0
    sign = np.where(fields.starts("zone_hours", "-"), -1, 1)
    east = fields.number("zone_hours") * 3600 + sign * fields.number("zone_minutes") * 60
    return np.where(zoned, east[zoned].min() - east, 0) if zoned.any() else np.zeros(len(zoned), np.int64)


def from_numbers(values: np.ndarray) -> np.ndarray:
    """Read numbers as times, in the form that their usual number of digits implies.

    The forms are years, digits run together (202103 to 20210304153000), spreadsheet day counts, and Unix seconds or
    milliseconds.
    """
    known = values[~np.isnan(values)]
    usual = float(np.median(known)) if len(known) else 0.0
    length = len(f"{usual:.0f}")
    if length in (4, 6, 8, 10, 12, 14):
        padded = values * 10.0 ** (14 - length) + {4: 101e6, 6: 1e6}.get(length, 0)
        year = padded // 1e10
        month, day, hour, minute, second = (padded // 10**place % 100 for place in (8, 6, 4, 2, 0))
        seconds = np.where((minute < 60) & (second < 60) & (values % 1 == 0), hour * 3600 + minute * 60 + second, -1)
        times = compose(year, month, day, seconds)
        # Ten digits may also be Unix seconds, which seldom spell a valid date.
        if length != 10 or np.isnat(times).mean() < 0.01 + np.isnan(values).mean():
            return times
    seconds = {5: (values - 25569) * 86400, 9: values, 10: values, 13: values / 1000}.get(length, values * np.nan)
    return np.where(np.abs(seconds) < 1e11, np.rint(seconds), np.nan).astype("M8[s]")
