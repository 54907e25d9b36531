"""A local copy of a market's confirmed events, so that no command reads the chain's history twice.

It is a cache that every process of one home shares. Deleting it loses nothing.
"""

import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from marketplace.ethereum.abi import Contract, interface
from marketplace.ethereum.chain import Block, Chain
from marketplace.protocol.task_state import Event

VERSION = 1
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
"""


class EventIndex:
    """The events of a market and its pay channel in SQLite, with a cache for values derived from them."""

    def __init__(self, chain: Chain, market: Contract, channel: Contract, first_block: int, path: Path) -> None:
        self._chain, self._market, self._first_block = chain, market, first_block
        self._contracts = {contract.address.lower(): contract.name for contract in (market, channel)}
        self._lock = threading.RLock()
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._polled = Path(f"{path}.polled").open("a")  # noqa: SIM115 (kept open, to work even once deleted)
        weakref.finalize(self, self._polled.close)
        self._db = sqlite3.connect(f"{path}.v{VERSION}.sqlite", 60, isolation_level=None, check_same_thread=False)
        self._db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {TABLES}")

    @property
    def tip(self) -> Block | None:
        """The last block that the copy holds."""
        rows = self._rows("SELECT * FROM tips ORDER BY number DESC LIMIT 1")
        return Block(*rows[0]) if rows else None

    @property
    def age(self) -> float:
        """Seconds since any process last caught up."""
        return abs(time.time() - os.fstat(self._polled.fileno()).st_mtime)

    def sync(self, confirmations: int) -> Block:
        """Fetch the events of blocks with enough confirmations, undo any that were reorganised, and return the head."""
        while True:
            tip, head = self.tip, self._chain.block()
            last = max(head.number - confirmations, self._first_block)
            went_back = (
                tip and head.number < tip.number and self._chain.profile.devnet
            )  # elsewhere a lower head is only lag
            if went_back or (tip and head.number == tip.number and head.hash != tip.hash):
                self.rewind(head.number)
            elif (tip and last <= tip.number) or self._extend(tip, last):
                os.utime(self._polled.fileno())
                return head

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Make all reads in the `with` block see the same snapshot, whatever other processes add."""
        with self._transaction("DEFERRED"):
            yield

    def events(self, task: int) -> list[Event]:
        """All of a task's events, oldest first."""
        return self._events("task = ?", task)

    def events_by(self, account: str, name: str) -> list[Event]:
        """The events of this name that an account caused, oldest first."""
        return self._events("account = ? AND name = ?", account, name)

    def registrations(self) -> list[Event]:
        """Every aggregator's `Registered` events, oldest first."""
        return self._events("name = 'Registered'")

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
        return self._rows("SELECT coalesce(max(task), 0) FROM events WHERE name = 'Published'")[0][0]

    def unclosed(self) -> list[int]:
        """The tasks that are neither settled nor cancelled."""
        return self._numbers(
            "SELECT task FROM events WHERE name = 'Published' EXCEPT SELECT task FROM events WHERE name = 'PoolOpened'"
        )

    def tasks_with(self, event: str) -> list[int]:
        """The tasks that have had an event of this name."""
        return self._numbers("SELECT DISTINCT task FROM events WHERE name = ?", event)

    def tasks_of(self, account: str) -> list[int]:
        """The tasks that the account published, joined, accepted or is paid by."""
        return self._numbers(
            "SELECT task FROM events WHERE account = ?1 AND name IN ('Published', 'Joined', 'Accepted') "
            "UNION SELECT task FROM payees WHERE account = ?1",
            account,
        )

    def pending(self, daemon: str, account: str, enrolment: str) -> list[int]:
        """The tasks that a daemon must watch: those not yet opened, and those that `account` has enrolled in.

        `enrolment` is the name of the event that shows it. Tasks passed to `mark_done` are left out.
        """
        return self._numbers(
            "SELECT task FROM events WHERE name = 'Published' "
            "EXCEPT SELECT task FROM events WHERE name IN ('Decided', 'Cancelled') "
            "UNION SELECT task FROM events WHERE account = ? AND name = ? "
            "EXCEPT SELECT task FROM done WHERE daemon = ?",
            *(account, enrolment, daemon),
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
        self._rows("REPLACE INTO facts VALUES (?, ?)", name, content)
        return content

    def _extend(self, tip: Block | None, last: int) -> bool:
        """Add the events after `tip` up to block `last`.

        False if the tip changed meanwhile, so the caller must retry.
        """
        first = tip.number + 1 if tip else self._first_block
        for end, logs in self._chain.logs({"address": list(self._contracts)}, first, last):
            if tip and self._chain.block(tip.number).hash != tip.hash:
                self.rewind(tip.number)
                return False
            with self._transaction("IMMEDIATE"):
                if self.tip != tip:  # another process was quicker
                    return False
                for log in logs:
                    self._add(log)
                self._db.execute("INSERT INTO tips VALUES (?, ?, ?, ?)", end)
                self._db.execute(
                    "DELETE FROM tips WHERE number < (SELECT number FROM tips ORDER BY number DESC LIMIT 1 OFFSET ?)",
                    (KEPT_TIPS,),
                )
            tip = end
        return True

    def _add(self, log: Mapping[str, Any]) -> None:
        stored = json.dumps([self._contracts[log["address"].lower()], log["topics"], log["data"]])
        name, args = _decode(stored)
        ours = args.get("opener") == self._market.address  # only the market's pools are numbered by task
        task = args["pool"] if ours else args.get("task")
        account = args["terms"][0] if name == "Published" else args.get("seller") or args.get("member")
        block = int(log["blockNumber"], 16)
        row = (block, log["transactionHash"], task, name, account or args.get("aggregator"), stored)
        self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
        if name == "Joined":
            self._db.execute("INSERT OR IGNORE INTO payees VALUES (?, ?, ?)", (args["payee"], task, block))

    def rewind(self, highest: int) -> None:
        """Go back to the last block, at or below `highest`, that the chain still has."""
        tips = self._rows("SELECT number, hash FROM tips WHERE number <= ? ORDER BY number DESC", highest)
        kept = next((number for number, known in tips if self._chain.block(number).hash == known), -1)
        with self._transaction("IMMEDIATE"):
            self._db.execute("DELETE FROM tips WHERE number > ?", (kept,))
            for table in ("events", "payees", "done"):
                self._db.execute(f"DELETE FROM {table} WHERE block > ?", (kept,))

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute(f"BEGIN {kind}")
            yield

    def _events(self, condition: str, *values: object) -> list[Event]:
        rows = self._rows(f"SELECT log, block, tx FROM events WHERE {condition} ORDER BY id", *values)
        return [Event(*_decode(log), block, transaction) for log, block, transaction in rows]

    def _numbers(self, query: str, *values: object) -> list[int]:
        return sorted(row[0] for row in self._rows(query, *values))

    def _rows(self, query: str, *values: object) -> Sequence[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()


@lru_cache(maxsize=4096)
def _decode(stored: str) -> tuple[str, dict[str, Any]]:
    contract, topics, data = json.loads(stored)
    words, abi = [bytes.fromhex(topic[2:]) for topic in topics], interface(contract)
    return str(abi.name_of("event", words[0])), abi.event(words, bytes.fromhex(data[2:]))
