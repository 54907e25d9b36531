"""A seller's rows in memory, shared by all its tasks."""

import ctypes
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from marketplace.protocol.errors import Unavailable
from trainer import data
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.data.fingerprints import columns_read, fingerprints
from trainer.data.recipe import Recipe, Statistics
from trainer.data.source import Source

T = TypeVar("T")

SMALL = 2**25  # bytes of rows that may stay in memory while another copy is read
REMEMBERED = 32  # results of `inspect`


@dataclass
class _Copy:
    examples: Examples
    users: int = 1

    @property
    def bytes(self) -> int:
        return sum(each.nbytes for each in vars(self.examples).values() if isinstance(each, np.ndarray))


class DataCache:
    """Reads data sets as they now are on disk, and holds one large copy at a time. Threads share it.

    Tasks that prepare a file alike share a copy. One that needs other columns or another scale waits until the copy
    in use is free, and takes its place. A deadline counts for more than memory, so each call gives the seconds that it
    can wait (`patience`), after which it reads beside the others.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._copies: dict[Hashable, _Copy] = {}
        self._results: dict[Hashable, Any] = {}
        self._readers = 0
        self._threads = ThreadPoolExecutor()  # allocators keep freed memory by thread, so few threads should read

    def use(
        self, source: Source, recipe: Recipe, statistics: Statistics, patience: float, work: Callable[[Examples], T]
    ) -> T:
        """Return `work(examples)` for a file's training examples. `work` must neither change nor keep them."""
        version = file_version(source)
        key = (version, recipe.encode(), None if recipe.scaling == "site" else statistics.encode())

        def borrow() -> _Copy | None:
            if found := self._copies.get(key):
                found.users += 1
            return found

        with self._turn(borrow, patience) as copy:
            if copy is None:
                copy = _Copy(self._read(source, version, lambda: data.load(source, recipe, statistics)))
                with self._changed:
                    self._copies.setdefault(key, copy)
        try:
            return work(copy.examples)
        finally:
            with self._changed:
                copy.users -= 1
                del copy  # before the next reader wakes
                self._changed.notify_all()

    def inspect(self, source: Source, question: Hashable, patience: float, answer: Callable[[], T]) -> T:
        """Return `answer()`, which reads the file and returns something small, or raises InputError.

        Either outcome is remembered under `question` until the file changes, unless this machine caused the error.
        """
        version = file_version(source)
        with self._turn(lambda: self._results.get((version, question)), patience) as result:
            if result is None:
                try:
                    result = self._read(source, version, answer)
                except InputError as error:
                    if isinstance(error, Unavailable) or isinstance(error.__context__, OSError | MemoryError):
                        raise
                    result = InputError(str(error))  # without the traceback, which holds the rows
                with self._changed:
                    self._results = dict([*self._results.items(), ((version, question), result)][-REMEMBERED:])
        if isinstance(result, InputError):
            raise InputError(str(result))
        return result

    def fingerprints(self, source: Source, recipe: Recipe | None, patience: float) -> np.ndarray:
        """The fingerprints of a file's rows: of the columns that `recipe` reads, or else of all."""
        columns = frozenset(columns_read(recipe) if recipe else ())
        return self.inspect(source, columns, patience, lambda: fingerprints(source, recipe if columns else None))

    @property
    def bytes_held(self) -> int:
        """The memory that the copies take, which the next task shares or takes over."""
        with self._changed:
            return sum(copy.bytes for copy in self._copies.values())

    def drop_idle(self, keep_bytes: int = 0) -> None:
        """Free the copies that no task is using, oldest first, until all that are held fit in `keep_bytes`."""
        with self._changed:
            for key in [key for key, copy in self._copies.items() if not copy.users]:
                if self.bytes_held > keep_bytes:
                    del self._copies[key]

    @contextmanager
    def _turn(self, find: Callable[[], T | None], patience: float) -> Iterator[T | None]:
        """Wait until `find` finds something, which is yielded, or until there is room to read, and yield None."""
        found = None

        def ready() -> bool:
            nonlocal found
            found = find()
            in_use = sum(copy.bytes for copy in self._copies.values() if copy.users)
            return found is not None or not (self._readers or in_use > SMALL)

        with self._changed:
            self._changed.wait_for(ready, max(patience, 0))
            if reading := found is None:
                self._readers += 1
                self.drop_idle(SMALL)
        try:
            yield found
        finally:
            with self._changed:
                self._readers -= reading
                self._changed.notify_all()

    def _read(self, source: Source, version: Hashable, read: Callable[[], T]) -> T:
        _return_freed_memory()
        result = self._threads.submit(read).result()
        if file_version(source) != version:
            raise Unavailable(f"{source.path} changed while it was read; it will be read again")
        return result


def _return_freed_memory() -> None:
    """Have glibc give back what it keeps for each thread that has trained, which adds up over a seller's tasks."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def file_version(source: Source) -> Hashable:
    """A value that changes whenever a data set's files or reading options do."""
    try:
        images = filter(Path.is_file, source.path.rglob("*")) if source.path.is_dir() else ()
        files = [source.path, *filter(None, [source.labels]), *images]
        states = frozenset(
            (state.st_dev, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
            for state in map(Path.stat, files)
        )
    except OSError as error:
        raise Unavailable(f"cannot read {error.filename}: {error.strerror}; restore it") from None
    return source.model_dump_json(include=set(Source.model_fields)), hash(states)
