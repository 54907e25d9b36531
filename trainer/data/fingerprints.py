"""Knowing a data set by its content: a number for each row, whatever the file is called and however it was saved."""

import hashlib
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from trainer.base.errors import InputError
from trainer.data.arrays import read_arrays
from trainer.data.recipe import Recipe, name_key
from trainer.data.source import Source

if TYPE_CHECKING:
    from trainer.data.column import Column

FINGERPRINT = np.dtype("<u8")  # stored, like all that decides a fingerprint's value: do not change it
THUMBNAIL = (1, 16, 16)  # an image file counts at this size


def fingerprints(source: Source, recipe: Recipe | None = None) -> np.ndarray:
    """The sorted, distinct fingerprints of a file's rows.

    A table's row is known by the values of its cells, so the format, the columns' names and their order do not matter.
    With `recipe`, only the columns that it reads count. An array's sample or an image is known without its label.
    """
    if not source.is_table:
        samples = read_arrays(source, THUMBNAIL).x
        return np.unique(np.fromiter((_hash(_floats(each).tobytes()) for each in samples), FINGERPRINT, len(samples)))
    from trainer.data.table import read_table

    table = read_table(source)
    used = {name_key(name) for name in columns_read(recipe)} if recipe else None
    total = np.zeros(len(table), FINGERPRINT)
    for column in table:
        if used is None or name_key(column.name) in used:
            total += _scrambled(_cells(column))
    return np.unique(total)


def columns_read(recipe: Recipe) -> list[str]:
    """The names of all the columns that a recipe reads from a table."""
    names = [*recipe.time, *recipe.numbers, *recipe.lags, *recipe.categories, recipe.target, recipe.reference]
    return list(filter(None, [*names, recipe.series]))


def _cells(column: "Column") -> np.ndarray:
    """Each cell's value as 64 bits, with 0 for an empty one."""
    with suppress(InputError):  # a column that does not parse counts as text
        if column.kind == "number":
            values = _floats(column.numbers())
            return np.where(np.isnan(values), 0, values.view("<u4").astype(FINGERPRINT) + 1)
        if column.kind == "time":
            times = column.times()
            return np.where(np.isnat(times), 0, times.astype(FINGERPRINT))
    labels, codes = column.labels()
    return np.array([*(_hash(name_key(label).encode()) for label in labels), 0], FINGERPRINT)[codes]


def _floats(values: np.ndarray) -> np.ndarray:
    """Single precision, which survives a change of format, with one kind of zero."""
    with np.errstate(over="ignore"):
        return (values + np.float32(0)).astype("<f4")


def _scrambled(bits: np.ndarray) -> np.ndarray:
    """Spread each value over all 64 bits, so that different rows seldom have the same sum. This keeps no secret."""
    for _ in range(3):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")
