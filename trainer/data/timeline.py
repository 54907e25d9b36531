"""Finding a row's past and future by its time, so that gaps and the order of rows change nothing."""

import re

import numpy as np

SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}
MONTHS = {"mo": 1, "y": 12}
SPAN = 2**40  # more seconds than lie between any two times, so series * SPAN + time sorts by series, then time


def shifted(times: np.ndarray, step: str, steps: int) -> np.ndarray:
    """Move times forward by `steps` steps. With steps of months, the last day of a month stays the last day."""
    count, unit = _parse_step(step)
    if unit in SECONDS:
        return times + np.timedelta64(steps * count * SECONDS[unit], "s")
    month = times.astype("M8[M]")
    later = month + steps * count * MONTHS[unit]
    last_day = (later + 1).astype("M8[s]") - np.timedelta64(1, "D")
    at_end = times >= (month + 1).astype("M8[s]") - np.timedelta64(1, "D")
    return np.where(at_end, last_day, np.minimum(later + (times - month), last_day))


def step_seconds(step: str) -> float:
    """Return a step's length in seconds, taking months at their average length."""
    count, unit = _parse_step(step)
    return count * (SECONDS.get(unit) or MONTHS[unit] * 365.25 / 12 * SECONDS["d"])


def usual_step(times: np.ndarray, series: np.ndarray) -> str | None:
    """Return the most common gap within a series, such as "1h", or None if under half of the gaps have that length."""
    known = ~np.isnat(times)
    order = np.lexsort((times[known], series[known]))
    times, same = times[known][order], np.diff(series[known][order]) == 0
    gaps = np.diff(times).astype(np.int64)[same]
    if not (gaps > 0).any():
        return None
    units = SECONDS
    if np.median(gaps[gaps > 0]) >= 28 * SECONDS["d"] and len(np.unique(gaps)) > 1:
        units, gaps = MONTHS, np.diff(times.astype("M8[M]")).astype(np.int64)[same]
    sizes, counts = np.unique(gaps, return_counts=True)
    gap = int(sizes[counts.argmax()])
    unit = max((unit for unit in units if gap % units[unit] == 0), key=units.__getitem__)
    return f"{gap // units[unit]}{unit}" if 2 * counts.max() >= len(gaps) and 0 < gap // units[unit] < 10**4 else None


def cycle(times: np.ndarray, name: str) -> np.ndarray:
    """The angle, in radians, of each time within its day, week or year."""
    days = times.astype("M8[D]")
    if name == "hour":
        turn = (times - days).astype(np.int64) / SECONDS["d"]
    elif name == "weekday":
        turn = (days.astype(np.int64) + 3) % 7 / 7
    elif name == "month":
        turn = times.astype("M8[M]").astype(np.int64) % 12 / 12
    else:
        turn = (days - times.astype("M8[Y]")).astype(np.int64) / 365.25
    return 2 * np.pi * turn


class Timeline:
    """An index of rows by series and time.

    Of rows that share both, the first is used, and the mask `repeated` marks the others.
    """

    def __init__(self, times: np.ndarray, series: np.ndarray, step: str) -> None:
        count, unit = _parse_step(step)
        self._step = count * (SECONDS | MONTHS)[unit]
        known = ~np.isnat(times)
        ticks = np.where(known, times.astype("M8[s]" if unit in SECONDS else "M8[M]").astype(np.int64), 0)
        self._keys = series.astype(np.int64) * SPAN + SPAN // 2 + ticks
        self._sorted, first = np.unique(self._keys[known], return_index=True)
        self._rows = np.flatnonzero(known)[first]
        self.repeated = known.copy()
        self.repeated[self._rows] = False

    def at(self, values: np.ndarray, steps: int, *, or_before: bool = False) -> np.ndarray:
        """Look up each row's value `steps` later, or NaN. With `or_before`, take the last known value up to then."""
        keys, values, result = self._sorted, values[self._rows], np.full(len(self._keys), np.nan)
        if len(keys) and abs(steps * self._step) < SPAN // 4:
            wanted = keys + steps * self._step
            place = np.searchsorted(keys, wanted, "right") - 1 if steps else np.arange(len(keys))
            if or_before:
                last_known = np.maximum.accumulate(np.where(np.isnan(values), -1, np.arange(len(keys))))
                place = np.append(last_known, -1)[place]
            found = (keys[place] // SPAN == wanted // SPAN) & (place >= 0) if or_before else keys[place] == wanted
            result[self._rows] = np.where(found, values[place], np.nan)
        return result


def _parse_step(step: str) -> tuple[int, str]:
    _, count, unit = re.split(r"(\d+)", step)
    return int(count), unit
