"""A local copy of a market's confirmed events, so that no command reads the chain's history twice.

It is a cache that every process of one home shares. It follows the chain from the block at which it was first used.
Earlier blocks, and those of a long absence, are noted as gaps and read only when a query needs the whole market.
"""

import json
import math
import os
import time
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

from marketplace.client.cache import Cache
from marketplace.client.logs import Log, LogSource
from marketplace.ethereum import finality
from marketplace.ethereum.chain import Block
from marketplace.protocol.task_state import Event

VERSION = 2  # version 1 had no gaps
LONG_ABSENCE_SECONDS, LONG_ABSENCE_BLOCKS = 60, 10
KEPT_TIPS = 512  # block hashes kept to rewind to; after a deeper reorganisation the index is rebuilt
TABLES = """
    CREATE TABLE IF NOT EXISTS events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, block INT, tx TEXT, task INT, name TEXT, account TEXT, log TEXT
    );
    CREATE INDEX IF NOT EXISTS by_task ON events (task);
    CREATE INDEX IF NOT EXISTS by_name ON events (name, task);
    CREATE INDEX IF NOT EXISTS by_account ON events (account, name);
    CREATE TABLE IF NOT EXISTS payees (account TEXT, task INT, block INT, PRIMARY KEY (account, task));
    CREATE TABLE IF NOT EXISTS tips (number INTEGER PRIMARY KEY, hash TEXT, timestamp INT, base_fee INT);
    CREATE TABLE IF NOT EXISTS done (daemon TEXT, task INT, block INT, PRIMARY KEY (daemon, task));
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, content BLOB);
    CREATE TABLE IF NOT EXISTS gaps (first INT, last INT, skipped_by TEXT);
"""
# Events are numbered from the time at which the file was made, so that a rebuilt index repeats no revision.
FIRST_ID = """
    INSERT INTO sqlite_sequence SELECT 'events', strftime('%s') * 1000000
    WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence);
"""


class EventIndex:
    """The events of a market and its pay channel in SQLite, with a cache for values derived from them."""

    def __init__(self, source: LogSource, stem: Path) -> None:
        self._source, self._chain = source, source.chain
        wait = finality.wait_of(self._chain)  # processes share an index only if they agree on what is confirmed
        path = f"{stem}-{wait}"
        earlier = Path(f"{stem}-{finality.BLOCKS if wait == finality.DEFAULT else wait}.v1.sqlite")
        self._cache = Cache(Path(f"{path}.v{VERSION}.sqlite"), TABLES + FIRST_ID, earlier=earlier)
        self._rows = self._cache.rows
        self._polled = Path(f"{path}.polled").open("a")  # noqa: SIM115 (kept open, to work even once deleted)
        weakref.finalize(self, self._polled.close)
        deployed_in = self._chain.call(source.market("DEPLOYED_IN"))
        known = self.recall(name := f"height/{deployed_in}")
        self.first_block = int(known or self.remember(name, b"%d" % self._chain.height_of(deployed_in)))

    @property
    def tip(self) -> Block | None:
        """The last block that the copy holds."""
        rows = self._rows("SELECT * FROM tips ORDER BY number DESC LIMIT 1")
        return Block(*rows[0]) if rows else None

    @property
    def age(self) -> float:
        """Seconds since any process last caught up."""
        return abs(time.time() - os.fstat(self._polled.fileno()).st_mtime)

    def sync(self, skip_as: str | None = None) -> Block:
        """Fetch the events of newly confirmed blocks, undo any that were reorganised, and return the chain's head.

        With `skip_as`, the blocks of a long absence are left as a gap under that name.
        """
        while True:
            tip, head = self.tip, self._chain.block()
            went_back = tip and head.number < tip.number and self._chain.profile.devnet  # elsewhere that is only lag
            if went_back or (tip and head.number == tip.number and head.hash != tip.hash):
                self.rewind(head.number)
                continue
            last = max(finality.last_confirmed(self._chain, head, tip), self.first_block)
            absent = tip and self.age > LONG_ABSENCE_SECONDS and last > tip.number + LONG_ABSENCE_BLOCKS
            if tip is None or (absent and skip_as is not None):
                done = self._advance(tip, self._chain.block(last), None, (tip and skip_as) or "")
            else:
                done = last <= tip.number or self._extend(tip, last)
            if done:
                os.utime(self._polled.fileno())
                return head

    def fill_gaps(self, unless_skipped_by: str | None = None) -> None:
        """Read the blocks that the index has left out, as far as the node still has their logs."""
        query = "SELECT first, last FROM gaps WHERE last >= ? AND skipped_by IS NOT ? ORDER BY first"
        for first, last in self._rows(query, self._chain.pruned_before, unless_skipped_by):
            for end, logs in self._source.pages(first, last):
                with self._cache.transaction("IMMEDIATE"):
                    if not (tip := self.tip) or tip.number < end.number:  # it was rewound meanwhile
                        return
                    self._add(logs)
                    self._close_gap(max(first, self._chain.pruned_before), end.number)

    def read_again(self, first: int, last: int) -> None:
        """Fetch a range of blocks once more, as a node may have left logs out of it."""
        self._rows("INSERT INTO gaps SELECT ?, min(?, max(number)), '' FROM tips", first, last)
        self.fill_gaps()

    def has_gap_after(self, block: int, unless_skipped_by: str | None = None) -> bool:
        """Whether any later block has been left out."""
        return bool(self._rows("SELECT 1 FROM gaps WHERE last > ? AND skipped_by IS NOT ?", block, unless_skipped_by))

    def store(self, logs: Sequence[Log], tip: Block) -> int | None:
        """Make `logs` all of one task's, or add one aggregator's, and return the task's revision.

        They are as of `tip`. If the index has been rewound since, or has later events of the task, it returns None.
        """
        task = logs[0].task
        with self._cache.transaction("IMMEDIATE"):
            if not self._rows("SELECT 1 FROM tips WHERE hash = ?", tip.hash):
                return None
            if task and [log for log in self.logs(task) if log.block <= tip.number] != list(logs):
                for table in ("events", "payees"):
                    self._rows(f"DELETE FROM {table} WHERE task = ? AND block <= ?", task, tip.number)
            self._add(logs)
            later = self._rows("SELECT 1 FROM events WHERE task = ? AND block > ?", task, tip.number)
            return self.revision(task) if task and not later else None

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Make all reads in the `with` block see the same snapshot, whatever other processes add."""
        with self._cache.transaction("DEFERRED"):
            yield

    def logs(self, task: int) -> list[Log]:
        """The logs that the index holds of a task, oldest first. Some may be missing."""
        return self._logs("task = ?", task)

    def events_by(self, account: str, name: str, *, fill: bool = True) -> list[Event]:
        """The events of this name that an account caused, oldest first. Without `fill`, gaps are left unread."""
        if fill:
            self.fill_gaps()
        return [log.event for log in self._logs("account = ? AND name = ?", account, name)]

    def registrations(self) -> list[Event]:
        """Every aggregator's `Registered` events, oldest first."""
        self.fill_gaps()
        return [log.event for log in self._logs("name = 'Registered'")]

    def publications(self) -> dict[int, int]:
        """The block in which each task was published, of those that the index holds. Gaps are left unread."""
        return dict(self._rows("SELECT task, block FROM events WHERE name = 'Published' ORDER BY task"))

    def names_since(self, task: int, revision: int) -> set[str]:
        """The names of the events that a task has had since an earlier `revision`."""
        return {row[0] for row in self._rows("SELECT name FROM events WHERE task = ? AND id > ?", task, revision)}

    def revision(self, task: int) -> int | None:
        """A number that changes whenever the task's events do."""
        return self._rows("SELECT max(id) FROM events WHERE task = ?", task)[0][0]

    def last_revision(self) -> int | None:
        """A number that changes whenever any events do."""
        return self._rows("SELECT max(id) FROM events")[0][0]

    def count(self) -> int:
        """How many tasks have been published. They are numbered from 1."""
        self.fill_gaps()
        return self._rows("SELECT coalesce(max(task), 0) FROM events WHERE name = 'Published'")[0][0]

    def unclosed(self) -> list[int]:
        """The tasks that are neither settled nor cancelled."""
        self.fill_gaps()
        return self._numbers(
            "SELECT task FROM events WHERE name = 'Published' EXCEPT SELECT task FROM events WHERE name = 'PoolOpened'"
        )

    def tasks_with(self, event: str) -> list[int]:
        """The tasks that have had an event of this name."""
        self.fill_gaps()
        return self._numbers("SELECT DISTINCT task FROM events WHERE name = ?", event)

    def tasks_of(self, account: str) -> list[int]:
        """The tasks that the account published, joined, accepted or is paid by."""
        self.fill_gaps()
        return self._numbers(
            "SELECT task FROM events WHERE account = ?1 AND name IN ('Published', 'Joined', 'Accepted') "
            "UNION SELECT task FROM payees WHERE account = ?1",
            account,
        )

    def pending(self, daemon: str, account: str, enrolment: str, known: Collection[int]) -> list[int]:
        """The tasks that a daemon must watch: those not yet opened, and those that `account` has enrolled in.

        `enrolment` is the name of the event that shows it. As a node may have left that event out, the `known` tasks
        count too. Tasks passed to `mark_done` are left out, and gaps are left unread.
        """
        return self._numbers(
            "SELECT task FROM events WHERE name = 'Published' "
            "EXCEPT SELECT task FROM events WHERE name IN ('Decided', 'Cancelled') "
            "UNION SELECT task FROM events WHERE account = ? AND name = ? "
            "UNION SELECT task FROM events WHERE task IN (SELECT value FROM json_each(?)) "
            "EXCEPT SELECT task FROM done WHERE daemon = ?",
            *(account, enrolment, json.dumps(list(known)), daemon),
        )

    def mark_done(self, daemon: str, task: int) -> None:
        """Record that a daemon has no more to do for a task. A reorganisation of the current block undoes this."""
        self._rows("REPLACE INTO done SELECT ?, ?, max(number) FROM tips", daemon, task)

    def recall(self, name: str) -> bytes | None:
        """What `remember` stored under this name, or None."""
        rows = self._rows("SELECT content FROM facts WHERE name = ?", name)
        return rows[0][0] if rows else None

    def remember(self, name: str, content: bytes) -> bytes:
        """Cache `content` under a name, and return it.

        It outlasts reorganisations, so the name or the reader must allow for them.
        """
        with suppress(OSError):  # the caller can go on without a cache
            self._rows("REPLACE INTO facts VALUES (?, ?)", name, content)
        return content

    def rewind(self, highest: int) -> None:
        """Go back to the last block, at or below `highest`, that the chain still has."""
        tips = self._rows("SELECT number, hash FROM tips WHERE number <= ? ORDER BY number DESC", highest)
        kept = next((number for number, known in tips if self._chain.has_block(number, known)), -1)
        with self._cache.transaction("IMMEDIATE"):
            self._rows("DELETE FROM tips WHERE number > ?", kept)
            for table in ("events", "payees", "done"):
                self._rows(f"DELETE FROM {table} WHERE block > ?", kept)
            self._close_gap(kept + 1, math.inf)

    def _extend(self, tip: Block, last: int) -> bool:
        """Add the events after `tip` up to block `last`. False if the tip changed meanwhile."""
        for end, logs in self._source.pages(tip.number + 1, last):
            if not self._advance(tip, end, logs):
                return False
            tip = end
        return True

    def _advance(self, tip: Block | None, end: Block, logs: Sequence[Log] | None, skipped_by: str = "") -> bool:
        """Move the tip to `end`, adding the logs in between, or with None a gap. False if the tip changed meanwhile."""
        if tip and not self._chain.has_block(tip.number, tip.hash):
            self.rewind(tip.number)
            return False
        first = tip.number + 1 if tip else self.first_block
        unread = end.number if logs is None else self._chain.pruned_before - 1
        with self._cache.transaction("IMMEDIATE"):
            if self.tip != tip:  # another process was quicker
                return False
            self._add(logs or ())
            widen = "UPDATE gaps SET last = ? WHERE last = ? AND skipped_by = ?"
            if unread >= first:
                self._rows(widen, unread, first - 1, skipped_by)
                self._rows("INSERT INTO gaps SELECT ?, ?, ? WHERE changes() = 0", first, unread, skipped_by)
            self._rows("INSERT INTO tips VALUES (?, ?, ?, ?)", end.number, end.hash, end.timestamp, end.base_fee)
            oldest = "SELECT number FROM tips ORDER BY number DESC LIMIT 1 OFFSET ?"
            self._rows(f"DELETE FROM tips WHERE number < ({oldest})", KEPT_TIPS)
        return True

    def _close_gap(self, first: int, last: float) -> None:
        """Take blocks `first` to `last` out of the gaps, keeping what lies on either side."""
        overlapping = "first <= ? AND last >= ?"
        gaps = self._rows(f"SELECT first, last, skipped_by FROM gaps WHERE {overlapping}", last, first)
        self._rows(f"DELETE FROM gaps WHERE {overlapping}", last, first)
        for start, end, skipped_by in gaps:
            for rest in ((start, first - 1), (last + 1, end)):
                if rest[0] <= rest[1]:
                    self._rows("INSERT INTO gaps VALUES (?, ?, ?)", *rest, skipped_by)

    def _add(self, logs: Sequence[Log]) -> None:
        """Insert logs. What a block holds of one task, or of one aggregator, is stored whole or replaced whole."""

        def unit(log: Log) -> tuple[int, int, str]:
            return log.block, log.task or 0, log.event.args.get("aggregator", "")

        for (block, task, aggregator), group in groupby(sorted(logs, key=unit), key=unit):
            where = "block = ? AND " + ("task = ?" if task else "account = ? AND name = 'Registered'")
            held = self._rows(f"SELECT id FROM events WHERE {where}", block, task or aggregator)
            if len(found := list(group)) > len(held):
                self._rows(f"DELETE FROM events WHERE {where}", block, task or aggregator)
                for log in found:
                    self._insert(log)

    def _insert(self, log: Log) -> None:
        name, args, block, transaction = log.event
        row = (block, transaction, log.task, name, log.account, log.content)
        self._rows("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", *row)
        if name == "Joined":
            self._rows("INSERT OR IGNORE INTO payees VALUES (?, ?, ?)", args["payee"], log.task, block)

    def _logs(self, condition: str, *values: object) -> list[Log]:
        query = f"SELECT block, tx, log FROM events WHERE {condition} ORDER BY block, id"
        return [Log(*row) for row in self._rows(query, *values)]

    def _numbers(self, query: str, *values: object) -> list[int]:
        return sorted(row[0] for row in self._rows(query, *values))
