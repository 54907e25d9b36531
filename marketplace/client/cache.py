"""An SQLite file that the processes of one home share, and that starts anew if it is damaged."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

LOCK_PATIENCE = 60  # seconds
DISK_TROUBLE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")


class Cache:
    """A connection for any number of threads. Trouble with the disk or the file is raised as OSError."""

    def __init__(self, path: Path, schema: str, *, earlier: Path | None = None) -> None:
        """`schema` is a script that creates what is missing. A new file starts as a copy of any `earlier` one."""
        self._path, self._schema, self._lock = path, schema, threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._inode, self._depth = 0, 0
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if earlier and earlier.exists() and not path.exists():
            with (
                suppress(sqlite3.Error),
                closing(sqlite3.connect(earlier)) as old,
                closing(sqlite3.connect(path)) as new,
            ):
                old.backup(new)
        with suppress(OSError):  # a damaged file is now deleted, and other trouble shows at the next use
            self.rows("SELECT 1")

    def rows(self, query: str, *values: object) -> Sequence[Any]:
        """Run one statement, and return its rows."""
        with self._connected() as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def transaction(self, kind: str) -> Iterator[None]:
        """Make the statements in the `with` block one transaction: DEFERRED to read, IMMEDIATE to write."""
        with self._connected() as db, db:
            db.execute(f"BEGIN {kind}")
            yield

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            self._depth += 1
            try:
                yield self._db or self._open()
            except sqlite3.DatabaseError as error:
                if self._depth > 1:  # the transaction around this statement must end first
                    raise
                self._fail(error)
            finally:
                self._depth -= 1

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        db = sqlite3.connect(self._path, LOCK_PATIENCE, isolation_level=None, check_same_thread=False)
        try:
            self._inode = self._path.stat().st_ino
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it fails SQLite's check")
            db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {self._schema}")
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def _fail(self, error: sqlite3.DatabaseError) -> None:
        """Raise an SQLite error as OSError, first deleting the file if the error shows that it is damaged."""
        if type(error) is sqlite3.DatabaseError or "no such table" in str(error):
            if self._db:
                self._db.close()
            self._db = None
            if self._path.exists() and self._path.stat().st_ino == self._inode:  # or another process has replaced it
                for suffix in ("-wal", "-shm", ""):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            raise OSError(f"the cache in {self._path.parent} was damaged, and is being rebuilt") from None
        if getattr(error, "sqlite_errorname", "").startswith(DISK_TROUBLE):
            raise OSError(f"cannot write the cache in {self._path.parent}: {error}") from None
        raise error
