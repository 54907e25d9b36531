"""Reading a deployed market."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from marketplace.client.event_index import EventIndex
from marketplace.client.logs import LogSource
from marketplace.client.task_reader import TaskReader
from marketplace.client.task_records import TaskRecords
from marketplace.ethereum.abi import Contract
from marketplace.ethereum.chain import DEVELOPMENT_CHAINS, Block, Chain, NodeError, Pruned
from marketplace.ethereum.tokens import Token
from marketplace.protocol.errors import MissingHistory, Refused
from marketplace.protocol.task_state import Task
from trainer.base.errors import InputError

log = logging.getLogger("fedmarket")

CONTRACT_VERSION = 1


class Market:
    """Reads a market's tasks, as of the last confirmed block that `sync` saw."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.contract = Contract("Market", chain.profile.require("market"))
        self.address = self.contract.address
        self.development = chain.id in DEVELOPMENT_CHAINS
        try:
            version = chain.call(self.contract("VERSION"))
            self.channel = Contract("PayChannel", chain.call(self.contract("CHANNEL")))
        except Refused:
            raise InputError(
                f"{self.address} is not a market on chain {chain.id}; correct --market, or run `fedmarket deploy`"
            ) from None
        if version != CONTRACT_VERSION:
            raise InputError(f"the market at {self.address} is of version {version}; upgrade fedmarket")
        self.name = f"{chain.identity}-{self.address}"
        source = LogSource(chain, self.contract, self.channel)
        self.index = EventIndex(source, chain.folder / "cache" / self.name)
        self.reader = TaskReader(source, self.index, TaskRecords(chain.folder / "state" / "tasks" / self.name))
        self._surveyed: set[int] = set()  # the missing tasks that `survey` has looked for
        self._warned: set[int] = set()
        self._head = self.index.sync(skip_as="")
        self._head_seen = time.monotonic()

    def sync(self, skip_as: str | None = None) -> Block:
        """Bring the event index up to date, and return the chain's head. `skip_as` is as in `EventIndex.sync`."""
        return self._saw(self.index.sync(skip_as))

    def refresh(self, max_age: float, skip_as: str | None = None) -> Block:
        """Return the last confirmed block, syncing first unless a process of this home has within `max_age` seconds."""
        if self.index.age >= max_age or self.index.tip is None:
            self.sync(skip_as)
        tip = self.reader.tip()
        return self._saw(tip) if tip.number > self._head.number else tip

    def count(self, *, confirmed: bool = True) -> int:
        """How many tasks the contract has, at the last confirmed block or else at the latest. It reads no logs."""
        try:
            return (
                int(self.chain.call(self.contract("nextTask"), self.reader.tip().number if confirmed else "latest")) - 1
            )
        except Refused:  # the market's deployment is not confirmed yet
            return 0

    def survey(self, unless_skipped_by: str | None = None) -> list[int]:
        """Bring all of the market's tasks into the index, and return those whose publication cannot be found.

        Where the contract counts a task that the index lacks, the blocks between its neighbours are read again.
        """
        self.index.fill_gaps(unless_skipped_by)
        count, known = self.count(), self.index.publications()
        missing = {number for number in range(1, count + 1) if number not in known} - self._surveyed
        for number in missing.intersection(self.reader.records.numbers()):
            with suppress(MissingHistory):
                self.task(number)
        before, first = 0, self.index.first_block
        for number, block in [*self.index.publications().items(), (count + 1, self.reader.tip().number)]:
            if missing.intersection(range(before + 1, number)) and block >= self.chain.pruned_before:
                self.index.read_again(first, block)
            before, first = number, block
        self._surveyed |= missing
        return sorted(set(range(1, count + 1)).difference(self.index.publications()))

    def clock(self) -> float:
        """The time that a block would bear if it were mined now."""
        return max(time.time(), self._head.timestamp + time.monotonic() - self._head_seen)

    def pass_deadline(self, task: Task) -> Task:
        """On a development chain, mine a block if the task's deadline is past, and return the task as it then is.

        Such a chain mines nothing while idle, so its deadlines would otherwise never pass.
        """
        deadline = task.progress.deadline(task.now)
        if not self.development or deadline is None or self.clock() < deadline:
            return task
        with suppress(NodeError):  # a chain that does not know the call mines by itself
            self.chain.rpc("evm_mine")
        self.sync()
        return self.task(task.id)

    def wait_for(self, block: int) -> None:
        """Return once a block is confirmed."""
        self.wait_until(lambda: self.reader.tip().number >= block)

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Keep syncing until `condition()` is true."""
        while not (self.sync() and condition()):
            time.sleep(0.05 if self.chain.instant else 1)

    def task(self, number: int) -> Task:
        """The task with this number. Raises InputError if there is none."""
        try:
            return self.reader.task(number)
        except (NodeError, MissingHistory):
            # A node's logs and state can be out of step while it takes in a block, and it keeps only recent state.
            time.sleep(0.1)
            self.sync()
            return self.reader.task(number)

    def readable(self, numbers: Iterable[int]) -> Iterator[Task]:
        """The tasks with these numbers. One whose logs are lost is left out, with a warning."""
        for number in numbers:
            try:
                yield self.task(number)
            except MissingHistory as error:
                if number not in self._warned:
                    self._warned.add(number)
                    log.warning("%s", error)

    def token(self, task: Task) -> Token:
        """The token that a task pays in."""
        return Token.at(self.chain, task.terms.token)

    def key_of(self, aggregator: str) -> bytes | None:
        """The public key that an aggregator last registered for its files, or None."""
        return self.reader.key_of(aggregator)

    def committee_keys(self, task: Task) -> list[bytes]:
        """The registered public keys of a task's committee. Raises MissingHistory if fewer than a quorum are known."""
        keys = list(self.reader.committee_keys(task).values())
        if len(keys) < task.terms.quorum:
            raise MissingHistory(
                f"the node has no logs of the keys that task {task.id}'s committee registered; use another --rpc"
            )
        return keys

    def kept_until(self, task: Task) -> int | None:
        """The time until which a closed task's files must stay pinned. None if it is not closed."""
        if task.closed_in is None:
            return None
        name = f"time/{task.closed_in}/{task.events[-1].transaction}"
        if (closed := self.index.recall(name)) is None:
            try:
                block = self.chain.block(task.closed_in)
            except Pruned:  # files are then kept too long, and never too briefly
                block = self.reader.tip()
            closed = self.index.remember(name, b"%d" % block.timestamp)
        return int(closed) + task.terms.keep_time

    def _saw(self, head: Block) -> Block:
        if head != self._head:
            self._head, self._head_seen = head, time.monotonic()
        return head
