"""Reading one task: from the index, checked against the contracts' state, and mended where the two disagree."""

import json
import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from marketplace.client.event_index import EventIndex
from marketplace.client.logs import Log, LogSource, merged
from marketplace.client.task_check import TaskCheck
from marketplace.client.task_records import TaskRecord, TaskRecords
from marketplace.client.task_recovery import is_voting, last_before_votes, recover
from marketplace.ethereum.chain import Block, NodeError
from marketplace.home import keystore
from marketplace.protocol.errors import MissingHistory, Refused, Unavailable
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase, Progress
from trainer.base.errors import InputError

log = logging.getLogger("fedmarket")

RECHECK_AFTER = 30  # seconds
REORGANISED = "the chain is being reorganised; try again"


class _Checked(NamedTuple):
    """When this process last checked a task."""

    at: float
    tip: str
    revision: int | None
    completed: Task | None  # the task, if the state had to stand in for some of its logs


class TaskReader:
    """Gives only tasks that the contracts' state bears out, and keeps a record of those that the home has a part in.

    A task is checked when this process first reads it, whenever its logs change, and every `recheck_after` seconds.
    """

    def __init__(self, source: LogSource, index: EventIndex, records: TaskRecords) -> None:
        self._source, self._index, self.records = source, index, records
        self.recheck_after: float = RECHECK_AFTER  # if infinite, another process's check will do
        self.harmless_gaps: str | None = None  # a daemon's name; what it skipped holds no vote of its own tasks
        self._checked: dict[int, _Checked] = {}
        self._searched: dict[str, int] = {}  # by aggregator, the block up to which it has no registration
        self._snapshot = lru_cache(maxsize=64)(self._fold)

    @cached_property
    def accounts(self) -> set[str]:
        """The addresses whose tasks are recorded: the home's accounts, and any that are added."""
        with suppress(InputError):  # a damaged keystore must not stop the reading of tasks
            return set(keystore.names(self._source.chain.folder))
        return set()

    def tip(self) -> Block:
        """The last confirmed block that the index has reached."""
        if (tip := self._index.tip) is None:
            raise Unavailable(REORGANISED)
        return tip

    def task(self, number: int) -> Task:
        """The task with this number. Raises InputError if there is none, and MissingHistory if its logs are lost."""
        if not 0 < number < 2**63:
            raise _no_such_task(number)
        with self._index.frozen():
            tip, revision = self.tip(), self._index.revision(number)
            checked, progress = self._checked.get(number), self._progress(number, revision)
            task = self._snapshot(number, revision, progress) if progress else None
        if checked and checked.revision == revision:
            task = task or checked.completed
        recent = checked and (checked.tip == tip.hash or time.monotonic() < checked.at + self.recheck_after)
        if task and (recent or self.recheck_after == math.inf or (task.lines and not task.unclaimed)):
            return replace(task, now=tip.timestamp)
        return self._check(number)

    def recheck(self, numbers: Sequence[int]) -> None:
        """Compare the progress of these tasks with the contract's, in batches, and mend those that differ."""
        with self._index.frozen():
            tip, known = self.tip(), [self._progress(number, self._index.revision(number)) for number in numbers]
        found = self._source.chain.calls([self._source.market("progressOf", number) for number in numbers], tip.number)
        for number, ours, theirs in zip(numbers, known, found, strict=True):
            if ours != theirs:
                with suppress(MissingHistory):  # whoever reads the task is told
                    self._check(number)

    def expect_change(self, number: int) -> None:
        """Have the next read check a task even if it has no new logs, as after a transaction of this process."""
        self._checked.pop(number, None)

    def adopt(self, record: TaskRecord) -> Task:
        """Take in a record from another home, if the state bears it out. Its keys are never trusted.

        The state vouches for neither votes nor block numbers, so the home's own logs come first where they are whole.
        """
        check, old = TaskCheck(self._source, record.task, self.tip()), self.records.read(record.task)
        own = merged(old.logs, self._index.logs(record.task))
        versions = [merged(each for each in found if each.block <= check.tip.number) for found in (own, record.logs)]
        if (logs := next(filter(check.whole, versions), None)) is None:
            logs = recover(self._source, check, versions[-1], self._index.first_block)
        task = check.whole(logs) or check.completed(logs, self.accounts)
        # Only an unclaimed line proves a pool's lines, and a pool with none is of no use.
        if task is None or not check.has_terms(task.terms) or (task.lines and not task.unclaimed):
            raise InputError(f"the record of task {record.task} is out of date or altered, or all of it is claimed")
        if any(each.task != task.id for each in logs):
            raise InputError(f"the record of task {record.task} holds other logs than its own")
        self._index.store(logs, check.tip)
        self.records.write(old.updated(logs, check.tip.number))
        return task

    def follow(self, task: Task) -> None:
        """Record a task from now on, though it names none of the home's accounts."""
        if not self.records.has(task.id):
            self.records.write(TaskRecord(task=task.id, logs=self._index.logs(task.id)))

    def key_of(self, aggregator: str) -> bytes | None:
        """The public key that an aggregator last registered, or None. Only its own logs are searched."""
        if registered := self._index.events_by(aggregator, "Registered", fill=False):
            return bytes(registered[-1].args["key"])
        tip, first = self.tip(), self._searched.get(aggregator, self._index.first_block)
        for _, logs in self._source.pages(first, tip.number, about=int(aggregator, 16), backwards=True):
            if logs:
                self._index.store(logs, tip)
                return bytes(logs[-1].event.args["key"])
        self._searched[aggregator] = tip.number
        return None

    def committee_keys(self, task: Task) -> dict[str, bytes]:
        """The keys of the members whose registration is in the logs or in the task's record, by address."""
        found = {member: self.key_of(member) for member in task.terms.committee}
        if not all(found.values()):
            kept = self.records.read(task.id).keys
            found = {member: key or bytes.fromhex(kept.get(member, "")) for member, key in found.items()}
            self._searched.clear()  # a buyer names only registered members, so the node may have left a log out
        return {member: key for member, key in found.items() if key}

    def _progress(self, number: int, revision: int | None) -> Progress | None:
        """The state that this revision of a task's logs was found to match, by any process."""
        at, *fields = json.loads(self._index.recall(f"checked/{number}") or "[0]")
        return Progress._make([*fields[:-1], bytes.fromhex(fields[-1])]) if at == revision else None

    def _fold(self, number: int, _revision: int | None, progress: Progress) -> Task:
        return Task.from_events([each.event for each in self._index.logs(number)], progress, 0)

    def _check(self, number: int) -> Task:
        with self._index.frozen():
            tip, revision, logs = self.tip(), self._index.revision(number), self._index.logs(number)
        try:
            check = TaskCheck(self._source, number, tip)
        except Refused:  # the market's deployment is not confirmed yet
            raise _no_such_task(number) from None
        whole = check.whole(logs)
        if whole is None or self._may_lack_votes(whole):
            if not self._source.chain.has_block(tip.number, tip.hash):
                raise NodeError(REORGANISED)
            if check.progress.phase(tip.timestamp) == Phase.ABSENT:
                raise _no_such_task(number)
            recorded = [each for each in self.records.read(number).logs if each.block <= tip.number]
            logs = recover(self._source, check, merged(recorded, logs), self._index.first_block)
            if (whole := check.whole(logs)) or check.completed(logs, self.accounts):
                revision = self._index.store(logs, tip)
        if (task := whole or check.completed(logs, self.accounts)) is None:
            raise MissingHistory(
                f"the node at {self._source.chain.name} lacks logs of task {number}, as one that prunes its history "
                "does; use another --rpc, or `fedmarket records import` with another party's export"
            )
        if whole and revision:
            stored = json.dumps([revision, *task.progress[:-1], task.progress.history.hex()])
            self._index.remember(f"checked/{number}", stored.encode())
        elif not whole:
            self._index.remember(f"checked/{number}", b"[0]")
        if self._keep(task, logs, tip):
            self._checked[number] = _Checked(time.monotonic(), tip.hash, revision, None if whole else task)
        return task

    def _may_lack_votes(self, task: Task) -> bool:
        return is_voting(task) and self._index.has_gap_after(last_before_votes(task), self.harmless_gaps)

    def _keep(self, task: Task, logs: list[Log], tip: Block) -> bool:
        """Record a task in which the home has a part, or that it has a record of. False if that failed."""
        sellers = (address for seat in task.seats for address in (seat.seller, seat.payee))
        if self.accounts.isdisjoint([task.terms.buyer, *task.members, *sellers]) and not self.records.has(task.id):
            return True
        known = {member: self._index.events_by(member, "Registered", fill=False) for member in task.terms.committee}
        keys = {member: events[-1].args["key"].hex() for member, events in known.items() if events}
        try:
            old = self.records.read(task.id)
            if (new := old.updated(logs, tip.number, keys)) != old:
                self.records.write(new)
        except OSError as error:
            log.warning("task %d: its record cannot be saved: %s", task.id, error)
            return False
        return True


def _no_such_task(number: int) -> InputError:
    return InputError(f"this market has no task {number}; see `fedmarket task list`")
