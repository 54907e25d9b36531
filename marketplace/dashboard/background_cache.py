"""Slow work that a page waits for only briefly. What is late shows when the page next asks."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
THREADS = 16
KEPT = 512  # results
PATIENCE = 0.5  # seconds that a page waits for a new result


class BackgroundCall(NamedTuple):
    """One run of a piece of work, finished or not."""

    version: object
    outcome: AsyncResult
    awaited_until: float
    earlier: Any  # the previous result, shown until this one is ready


class BackgroundCache:
    """Runs slow work on threads, and keeps the latest result for each key."""

    def __init__(self) -> None:
        self._threads = ThreadPool(THREADS)  # unlike an executor's, these threads do not hold up the program's end
        self._cache: OrderedDict[Hashable, BackgroundCall] = OrderedDict()
        self._lock = threading.Lock()

    def result(self, key: Hashable, version: object, work: Callable[[], T]) -> T | None:
        """Return what `work` returns, or raise what it raises. It runs again only when `version` has changed.

        If it does not finish within a short wait, this returns the key's previous result, or None.
        """
        with self._lock:
            call = self._cache.pop(key, None)
            if call is None or (call.version != version and call.outcome.ready()):
                call = self._start(version, work, call)
            self._cache[key] = call
            if len(self._cache) > KEPT:
                self._cache.popitem(last=False)
        call.outcome.wait(max(call.awaited_until - time.monotonic(), 0))
        return call.outcome.get() if call.outcome.ready() else call.earlier

    def forget(self, key: Hashable) -> None:
        """Drop a key's result, so that its work runs again when next asked for."""
        with self._lock:
            self._cache.pop(key, None)

    def close(self) -> None:
        """Stop taking work, without waiting for what is under way."""
        self._threads.terminate()

    def _start(self, version: object, work: Callable[[], Any], last: BackgroundCall | None) -> BackgroundCall:
        earlier = last and (last.outcome.get() if last.outcome.successful() else last.earlier)
        queued = sum(not call.outcome.ready() for call in self._cache.values()) >= THREADS
        return BackgroundCall(
            version, self._threads.apply_async(work), time.monotonic() + (0 if queued else PATIENCE), earlier
        )
