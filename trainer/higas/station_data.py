"""A station's file: what it knew before each time that its company forecasts."""

import hashlib
import math
import secrets
from collections.abc import Sequence

import numpy as np

from trainer.base.errors import InputError
from trainer.data.features import MAX_MAGNITUDE
from trainer.data.recipe import name_key
from trainer.data.source import Source
from trainer.data.table import Table, read_table
from trainer.data.timeline import shifted, step_seconds
from trainer.higas.basis import Basis

MAX_COLUMNS = 64
WIDTH = 32  # the most columns that a station's basis has
DAY = 86_400
DEFAULT_BLUR = 0.5  # in standard deviations; `benchmarks/higas.py leak` shows what it hides and costs


class StationData:
    """A station's columns by time, which the paper calls its strategy.

    The order of the rows does not matter. Rows of one time are averaged, and an empty cell takes the value before it.
    """

    def __init__(
        self, source: Source, step: str, lag: int, time: Sequence[str] = (), columns: Sequence[str] = ()
    ) -> None:
        """A forecast uses rows from `lag` steps before its time. By default all columns of numbers are used."""
        table = read_table(source)
        time = time or [time_column(table)]
        others = (column for column in table if name_key(column.name) not in map(name_key, time))
        self.names = list(columns) or [column.name for column in others if column.kind == "number"]
        if not 0 < len(self.names) <= MAX_COLUMNS:
            raise InputError(f"{source.path} needs 1 to {MAX_COLUMNS} columns of numbers; name them with --column")
        times, values = table.times(time), np.column_stack([table[name].numbers() for name in self.names])
        known = (np.abs(values) < MAX_MAGNITUDE) & ~np.isnat(times)[:, None]
        if not known.any(0).all():
            lacking = self.names[known.any(0).argmin()]
            raise InputError(f"{source.path} has no row with a time and {lacking!r}; name the others with --column")
        rows = known.any(1)
        self.times, places = np.unique(times[rows], return_inverse=True)
        self._values = np.column_stack(
            [_filled(places, *pair) for pair in zip(values[rows].T, known[rows].T, strict=True)]
        )
        self._blur = 0.0
        self._step, self._lags = step, (lag, lag + 1, math.ceil((lag + 2) / season(step)) * season(step))

    def blur(self, part: float, secret: bytes, before: np.datetime64) -> None:
        """Add noise of `part` times each column's standard deviation over the rows earlier than `before`.

        A row's noise follows from `secret` and the row's time, so reading the file again gives no fresh noise to
        average out.
        """
        spread = part * self._values[: max(int((self.times < before).sum()), 1)].std(0)
        size, secret = 4 * len(self.names), secret + spread.tobytes()  # or two sizes of one noise would cancel out
        keyed = b"".join(hashlib.shake_256(secret + time.tobytes()).digest(size) for time in self.times)
        uniform = np.frombuffer(keyed, "<u4").reshape(self._values.shape) / 2**32 - 0.5
        self._values, self._blur = self._values + math.sqrt(12) * spread * uniform, part

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns and options in use. A saved basis is valid only while they stay the same."""
        return (*self.names, f"lag {self._lags[0]}", f"blur {self._blur:g}")

    def covers(self, due: np.ndarray) -> np.ndarray:
        """Whether the station has a row from which to forecast each of these times."""
        return self._rows(due, self._lags[0]) >= 0

    def raw(self, due: np.ndarray) -> np.ndarray:
        """The inputs for each covered time: the newest row, the one before, and the one a day, week or year earlier."""
        newest, *older = (self._rows(due, lag) for lag in self._lags)
        return np.hstack([self._values[np.where(rows < 0, newest, rows)] for rows in (newest, *older)])

    def basis(self, due: np.ndarray) -> Basis:
        """Fit a basis to the inputs for these times, under a new secret rotation."""
        basis = Basis.fit(self.raw(due), len(self.names), WIDTH, np.random.default_rng(secrets.randbits(128)))
        if not basis.matrix.size:
            raise InputError("the station's columns never change in the shared rows; give it others")
        return basis

    def _rows(self, due: np.ndarray, lag: int) -> np.ndarray:
        """The last row within the step that ends `lag` steps before each time, or -1."""
        rows = np.searchsorted(self.times, shifted(due, self._step, -lag), "right") - 1
        return np.where(self.times[rows] > shifted(due, self._step, -lag - 1), rows, -1)


def season(step: str) -> int:
    """The number of steps in the shortest of a day, a week and a year that is longer than one step."""
    seconds = step_seconds(step)
    return max(round((DAY if seconds < DAY else 7 * DAY if seconds < 7 * DAY else 365.25 * DAY) / seconds), 1)


def time_column(table: Table) -> str:
    """The name of the table's column of times. Raise an error unless there is exactly one."""
    found = [column.name for column in table if column.kind in ("time", "clock")]
    if len(found) != 1:
        raise InputError(
            f"{table.source.path} has {len(found)} columns of times; keep one, or as a station pass --time"
        )
    return found[0]


def _filled(places: np.ndarray, values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Average a column's values by time, and fill gaps from the time before. Leading gaps take the first value."""
    sums, counts = np.bincount(places, np.where(known, values, 0)), np.bincount(places, known)
    last = np.maximum.accumulate(np.where(counts, np.arange(len(counts)), (counts > 0).argmax()))
    return sums[last] / counts[last]
