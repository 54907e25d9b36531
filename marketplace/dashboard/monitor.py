"""What the pages read. No slow node and no lost file holds a page up: the late part is None until it arrives."""

import math
import time
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

from marketplace.client.ipfs import Missing, Storage
from marketplace.client.market import Market
from marketplace.client.task_files import TaskFiles
from marketplace.dashboard.background_cache import BackgroundCache
from marketplace.protocol.errors import Unavailable
from marketplace.protocol.task_state import Task
from marketplace.reports.gas import gas_report
from marketplace.reports.hierarchy import hierarchy
from marketplace.reports.payouts import history
from marketplace.reports.state_counts import StateCounts, state_counts

T = TypeVar("T")
RETRY = 10  # seconds until what failed is tried again
AUDIT = 120  # seconds between checks of the index against the contract's state
STALE = 20  # seconds without an answer from the node, after which pages say so
POLL = 4  # seconds between questions to a node that is not one for development, however many pages are open


class Monitor:
    """The dashboard's view of one market, shared by all of its pages."""

    def __init__(self, market: Market) -> None:
        self.market = market
        self._readings, self._downloads = BackgroundCache(), BackgroundCache()
        self.task_files, self._blocking_files = _NonBlockingTaskFiles(market, self._downloads), TaskFiles(market)
        self.block = market.refresh(POLL)
        market.survey()
        market.reader.recheck_after = math.inf  # `refresh` checks in the background, so that no page waits for it
        self._audited_at = -math.inf
        self.outage: str | None = None

    def refresh(self) -> None:
        """Catch up with the chain. If the node does not answer, set `outage` and keep what is known."""
        age = 0 if self.market.development else POLL

        def catch_up() -> None:
            try:
                self.block, self.outage = self.market.refresh(age), None
                if time.monotonic() > self._audited_at + AUDIT:
                    self.market.survey()
                    self.market.reader.recheck(self.market.index.unclosed())
                    self._audited_at = time.monotonic()
            except (Unavailable, OSError) as error:
                self.outage = str(error)

        self._readings.result("block", time.monotonic(), catch_up)
        if self.market.index.age > STALE:
            self.outage = self.outage or "the chain's node has not answered yet"

    def task(self, number: int) -> Task:
        """A task by number. On a development chain, reading it also lets an expired deadline pass."""
        task = self.market.task(number)
        return task if self.outage else self.market.pass_deadline(task)

    def state_counts(self) -> StateCounts | None:
        """The tasks in each state, or None until they are counted."""
        counted = self._in_background(
            "state_counts", self.block, lambda: state_counts(self.market, self.block.timestamp)
        )
        if counted and counted.next_due:
            self.task(counted.next_due)  # on an idle development chain, this is what lets its deadline pass
        return counted

    def gas(self, task: Task) -> dict[str, Any] | None:
        """A task's gas report, or None until it is ready."""
        return self._in_background(("gas", task.id), task.events[-1], lambda: gas_report(self.market, task))

    def hierarchy(self, task: Task) -> dict[str, Any] | None:
        """A Hi-GAS task's companies and stations, or None until they are read.

        The companies' own contracts are not in the event index, so this is read again as time passes.
        """
        version = self.block if self.market.development else time.monotonic() // RETRY
        return self._in_background(("hierarchy", task.id), version, lambda: hierarchy(self._blocking_files, task))

    def history(self, account: str) -> dict[str, Any] | None:
        """An account's tasks and totals, or None until they are ready."""
        return self._in_background(("history", account), self.block, lambda: history(self.market, account))

    def close(self) -> None:
        """Stop the background threads."""
        self._readings.close()
        self._downloads.close()

    def _in_background(self, key: Hashable, version: object, work: Callable[[], T]) -> T | None:
        try:
            return self._readings.result(key, version, work)
        except Unavailable:
            self._readings.forget(key)
            raise


class _NonBlockingTaskFiles(TaskFiles):
    def __init__(self, market: Market, downloads: BackgroundCache) -> None:
        super().__init__(market)
        self._downloads = downloads

    @cached_property
    def storage(self) -> Storage:
        return _NonBlockingStorage(self.market.chain.profile.require("ipfs"), self._downloads)


class _NonBlockingStorage(Storage):
    """Raises Missing for a file that is slow to arrive, and goes on downloading it for the next request."""

    def __init__(self, api: str, downloads: BackgroundCache) -> None:
        super().__init__(api)
        self._downloads = downloads

    def get(self, file: bytes, limit: int) -> bytes:
        key, fetch = (file, limit), super().get
        content = self._downloads.result(key, time.monotonic() // RETRY, lambda: fetch(file, limit))
        if content is None:
            raise Missing("IPFS is still looking for it")
        self._downloads.forget(key)  # TaskFiles caches the file once it has checked it
        return content
