"""The logs of the tasks that a home takes part in, kept under `state/` since nodes drop old ones.

The contracts store only hashes of a task's terms, points and payout lines, so a claim needs these logs.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from marketplace.client.logs import Log
from marketplace.home.atomic_files import write_private
from trainer.base.errors import InputError
from trainer.base.schema import Schema

MAX_EXPORT_BYTES = 256 * 2**20


class TaskRecord(Schema):
    """One task's logs, oldest first."""

    version: Literal[1] = 1
    task: int = Field(gt=0, lt=2**40)
    logs: list[Log]
    keys: dict[str, str] = Field(default_factory=dict)  # the committee's registered keys in hex, by address

    def updated(self, logs: Sequence[Log], as_of: int, keys: Mapping[str, str] | None = None) -> "TaskRecord":
        """The record with these logs up to block `as_of`. Later ones stay, or a node that lags would erase them."""
        later = (log for log in self.logs if log.block > as_of)
        return TaskRecord(task=self.task, logs=[*logs, *later], keys={**self.keys, **(keys or {})})


class Export(Schema):
    """Records for another home. They hold nothing secret, and are checked against the contracts when imported."""

    version: Literal[1] = 1
    market: str
    tasks: list[TaskRecord]


class TaskRecords:
    """One market's records in one home, a file a task."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def numbers(self) -> list[int]:
        """The tasks that have a record."""
        return sorted(int(path.stem) for path in self._folder.glob("*.json") if path.stem.isdecimal())

    def has(self, number: int) -> bool:
        """Whether a task has a record."""
        return (self._folder / f"{number}.json").exists()

    def read(self, number: int) -> TaskRecord:
        """A task's record. It is empty if the file is missing or damaged, since the node may still have the logs."""
        path = self._folder / f"{number}.json"
        try:
            return TaskRecord.parse(path.read_bytes(), str(path))
        except (FileNotFoundError, InputError):
            return TaskRecord(task=number, logs=[])

    def write(self, record: TaskRecord) -> None:
        """Replace a task's record in one step."""
        write_private(self._folder / f"{record.task}.json", record.encode())
