"""Reading a deployed market."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from marketplace.client.event_index import EventIndex
from marketplace.ethereum.abi import Contract
from marketplace.ethereum.chain import DEVELOPMENT_CHAINS, Block, Chain, NodeError
from marketplace.ethereum.tokens import Token
from marketplace.protocol.errors import Refused, Unavailable
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Progress
from trainer.base.errors import InputError

CONTRACT_VERSION = 1
CONFIRMATIONS = 2  # unless the profile says otherwise, or the chain is one for development
REORGANISED = "the chain is being reorganised; try again"
ATTEMPTS = 4  # at reading a task


class _Inconsistent(Unavailable):
    """The events of a task do not add up to the state that the contract reports."""

    def __init__(self, number: int, published_in: int) -> None:
        super().__init__(f"the node's logs and state disagree on task {number}; try again, or use another --rpc")
        self.published_in = published_in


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
        given = chain.profile.confirmations
        self.confirmations = given if given is not None else 0 if self.development else CONFIRMATIONS
        self.name = f"{chain.id}-{chain.block(0).hash[2:14]}-{self.address}"  # development chains share ids
        path = chain.folder / "cache" / f"{self.name}-{self.confirmations}"
        self.index = EventIndex(chain, self.contract, self.channel, chain.call(self.contract("DEPLOYED_IN")), path)
        self._snapshot = lru_cache(maxsize=64)(self._read)
        self._head = self.index.sync(self.confirmations)
        self._head_seen = time.monotonic()

    def sync(self) -> Block:
        """Bring the event index up to date, and return the chain's head."""
        return self._saw(self.index.sync(self.confirmations))

    def refresh(self, max_age: float) -> Block:
        """Return the last confirmed block, syncing first unless a process of this home has within `max_age` seconds."""
        if self.index.age >= max_age:
            self.sync()
        tip = self._tip()
        return self._saw(tip) if tip.number > self._head.number else tip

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
        self.wait_until(lambda: self._head.number >= block + self.confirmations and self._tip().number >= block)

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Keep syncing until `condition()` is true."""
        while not (self.sync() and condition()):
            time.sleep(0.05 if self.development else 2)

    def task(self, number: int) -> Task:
        """The task with this number. Raises InputError if there is none."""
        for attempt in range(ATTEMPTS - 1):
            try:
                return self._task(number)
            except _Inconsistent as error:
                time.sleep(0.1)  # a node's logs and state can be out of step while it takes in a block
                if attempt == ATTEMPTS - 2:  # the node left out an event, so fetch all of the task's again
                    self.index.rewind(error.published_in)
                self.sync()
        return self._task(number)

    def _task(self, number: int) -> Task:
        with self.index.frozen():
            revision = self.index.revision(number) if 0 < number < 2**63 else None
            if revision is None:
                raise InputError(f"this market has no task {number}; see `fedmarket task list`")
            tip = self._tip()
        return replace(self._snapshot(number, revision), now=tip.timestamp)

    def token(self, task: Task) -> Token:
        """The token that a task pays in."""
        return Token.at(self.chain, task.terms.token)

    def key_of(self, aggregator: str) -> bytes | None:
        """The public key that an aggregator last registered for its files, or None."""
        registered = self.index.events_by(aggregator, "Registered")
        return registered[-1].args["key"] if registered else None

    def committee_keys(self, task: Task) -> list[bytes]:
        """The registered public keys of a task's committee."""
        return [key for member in task.terms.committee if (key := self.key_of(member))]

    def kept_until(self, task: Task) -> int | None:
        """The time until which a closed task's files must stay pinned. None if it is not closed."""
        if task.closed_in is None:
            return None
        name = f"time/{task.closed_in}/{task.events[-1].transaction}"
        closed = self.index.recall(name) or self.index.remember(
            name, b"%d" % self.chain.block(task.closed_in).timestamp
        )
        return int(closed) + task.terms.keep_time

    def _saw(self, head: Block) -> Block:
        if head != self._head:
            self._head, self._head_seen = head, time.monotonic()
        return head

    def _tip(self) -> Block:
        if (tip := self.index.tip) is None:
            raise Unavailable(REORGANISED)
        return tip

    def _read(self, number: int, revision: int) -> Task:
        """Build a task from its events, and check them against the contract's state the first time."""
        name, call = f"progress/{revision}", self.contract("progressOf", number)
        with self.index.frozen():
            tip, stored = self._tip(), self.index.recall(name)
            events = self.index.events(number)
            moved = self.index.revision(number) != revision
        if moved:
            return self._task(number)
        reply = stored or bytes.fromhex(
            self.chain.rpc("eth_call", {"to": call.to, "data": "0x" + call.data.hex()}, hex(tip.number))[2:]
        )
        task = Task.from_events(events, Progress(*call.decode(reply)), tip.timestamp)
        if stored is None:
            progress = task.progress
            counts = (task.round.number, len(task.round.posts), len(task.seats), len(task.members))
            if self.chain.block(tip.number).hash != tip.hash:
                raise Unavailable(REORGANISED)
            if counts != (progress.round, progress.posted, progress.seats, progress.members):
                raise _Inconsistent(number, events[0].block)
            self.index.remember(name, reply)
        return task
