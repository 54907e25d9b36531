"""Limits on what is read, checked before the memory is taken."""

import zipfile
from pathlib import Path

from trainer.base.errors import InputError
from trainer.data.recipe import MAX_COLUMNS

MAX_BYTES = 2**31
MAX_VALUES = 2**29
MAX_CELLS = 2**28
MAX_EXPANSION = 200  # unpacked size over size on disk
ALWAYS_UNPACKED = 2**26  # up to this many bytes, any expansion is allowed


def check_unpacked(path: Path, size: int) -> None:
    """Refuse a file that holds `size` bytes once unpacked, if that is too much or looks like a decompression bomb."""
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than {MAX_BYTES // 2**30} GiB; use a part of it")
    if size > max(ALWAYS_UNPACKED, MAX_EXPANSION * path.stat().st_size):
        raise InputError(f"{path} unpacks to over {MAX_EXPANSION} times its size; if that is right, save it unpacked")


def check_archive(path: Path) -> None:
    """Refuse a zip archive whose members unpack to more than the limits allow."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked(path, sum(member.file_size for member in archive.infolist()))


def check_values(path: Path, count: int, most: int = MAX_VALUES) -> None:
    """Refuse a file that would give more than `most` values."""
    if count > most:
        raise InputError(f"{path} comes to {count:,} values and the limit is {most:,}; use fewer rows or inputs")


def check_table(path: Path, rows: int, columns: int) -> None:
    """Refuse a table with too many columns or cells, or with far more cells than its file has bytes."""
    if columns > MAX_COLUMNS:
        raise InputError(f"{path} has {columns:,} columns and the limit is {MAX_COLUMNS:,}; use an .npz file")
    check_values(path, rows * columns, MAX_CELLS)
    check_unpacked(path, rows * columns)
