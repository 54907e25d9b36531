"""StationSplit, the contract that receives a company's pay and shares it with its stations."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from marketplace.client.market import Market
from marketplace.client.session import Session, proof_of
from marketplace.ethereum.abi import MALFORMED, Call, Contract, checksummed, interface
from marketplace.home.atomic_files import write_private
from marketplace.protocol.errors import Refused
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import BASIS_POINTS
from trainer.base.schema import Schema
from trainer.higas.settings import HigasSettings

NAME = "StationSplit"
POINT_BITS = 16
WHOLE = 2**POINT_BITS - 1


class SplitRecord(Schema):
    """How a genuine StationSplit was deployed."""

    version: Literal[1] = 1
    transaction: str
    code_digest: str  # SHA-256 of the creation code, with its arguments
    part: int
    stations: tuple[str, ...]


@dataclass
class StationSplit:
    """One such contract, as its deployment and its state describe it. A station's place is its index in `stations`."""

    market: Market
    task: Task
    company: str
    address: str
    transaction: str  # the hash of the transaction that deployed it
    part: int  # the stations' part, in basis points
    stations: tuple[str, ...]
    code_digest: str | None = None  # of the code that the company deployed, if the home's record has it

    @classmethod
    def of(cls, market: Market, task: Task, seat: int) -> Self | None:
        """Read the contract that is a seat's payee, or None if no `Opened` event of it for the seat can be found.

        Any contract can emit that event, so check `genuine` before trusting it.
        """
        company, payee = task.seats[seat].seller, task.seats[seat].payee
        if (path := _record_path(market, task, company, payee)).exists():
            record = SplitRecord.parse(path.read_bytes(), str(path))
            return cls(
                market, task, company, payee, record.transaction, record.part, record.stations, record.code_digest
            )
        for args, log in _events(market, task, "Opened", {"address": payee}) if payee != company else ():
            if (args["task"], args["company"]) != (task.id, company):
                return None
            found = cls(market, task, company, payee, log["transactionHash"], args["part"], args["stations"])
            if not market.reader.accounts.isdisjoint([company, *found.stations]) and found.genuine:
                found.record()
            return found
        return None

    def record(self) -> None:
        """Keep under `state/` what a withdrawal needs and the contract only hashes, since nodes drop old logs."""
        digest = _digest(_creation(self.market, self.task, self.part, self.stations))
        record = SplitRecord(transaction=self.transaction, code_digest=digest, part=self.part, stations=self.stations)
        write_private(_record_path(self.market, self.task, self.company, self.address), record.encode())
        self.market.reader.follow(self.task)  # a station has no seat

    @cached_property
    def genuine(self) -> bool:
        """Whether the company deployed it from this release's bytecode, with the terms that its event states."""
        creation = _creation(self.market, self.task, self.part, self.stations)
        if self.code_digest:
            return self.code_digest == _digest(creation)
        return _created_contract(self.market, self.transaction, self.company, creation) == self.address

    @property
    def received(self) -> int | None:
        """What it has collected from the task's pool, or None until it has."""
        return self._confirmed("received") if self._confirmed("collectedAt") else None

    @cached_property
    def points(self) -> list[int] | None:
        """Each station's points, or None until the company allots them."""
        packed = self._confirmed("points")
        return [packed >> POINT_BITS * place & WHOLE for place in range(len(self.stations))] if packed else None

    @cached_property
    def withdrawn(self) -> set[int]:
        """The places that have withdrawn. The last is the company's."""
        bits = self._confirmed("withdrawn")
        return {place for place in range(len(self.stations) + 1) if bits >> place & 1}

    @cached_property
    def report(self) -> bytes | None:
        """The IPFS name of the report that came with the points, if the node has its log."""
        allotted = _events(self.market, self.task, "Allotted", {"address": self.address}) if self.points else ()
        return next((args["report"] for args, _ in allotted), None)

    def _confirmed(self, getter: str) -> int:
        return int(self.market.chain.call(Contract(NAME, self.address)(getter), self.market.reader.tip().number))

    def amounts(self, pay: int) -> list[int]:
        """Each station's share of `pay`, which excludes the seat's stake. They share alike until the company allots."""
        part = pay * self.part // BASIS_POINTS
        totals = [0, *itertools.accumulate(self.points or [1] * len(self.stations))]
        return [part * end // totals[-1] - part * start // totals[-1] for start, end in itertools.pairwise(totals)]

    def locked_until(self) -> int | None:
        """When the collected pay unlocks if the company never allots, or None if none is locked."""
        chain, contract = self.market.chain, Contract(NAME, self.address)
        collected = chain.call(contract("collectedAt"))
        if not collected or chain.call(contract("points")) or chain.call(contract("received")) <= self.task.terms.stake:
            return None
        until = collected + chain.call(contract("WAIT"))
        return until if chain.block().timestamp <= until else None

    def allotting(self, points: Mapping[int, int], report: bytes) -> Call:
        """The company's call that sets the stations' points, by place, and names its report on IPFS."""
        packed = sum(given << POINT_BITS * place for place, given in points.items())
        return Contract(NAME, self.address)("allot", packed, report)

    def collect(self, session: Session) -> None:
        """Move the seat's pay from the closed task's pool into the contract, unless that is done already."""
        task, contract = self.task, Contract(NAME, self.address)
        line = task.lines[task.seat_of(self.company) or 0]
        if line.amount and not self.market.chain.call(contract("collectedAt")):
            try:
                session.send(contract("collect", line.amount, proof_of(task, line)))
            except Refused as error:
                if error.name != "NothingToClaim":  # another party collected it first
                    raise

    def withdraw(self, session: Session, to: str) -> int:
        """Send what the contract owes the session's account to `to`, and return the amount."""
        contract, taken = Contract(NAME, self.address), 0
        for place, holder in enumerate((*self.stations, self.company)):
            if holder == session.address and (amount := self.market.chain.call(contract("owed", place))):
                session.send(contract("withdraw", self.stations, place, to))
                taken += amount
        return taken


def basis_points(settings: HigasSettings) -> int:
    """The stations' part of their company's reward, in basis points."""
    return round(settings.stations_part * BASIS_POINTS)


def deploy(session: Session, task: Task, settings: HigasSettings, stations: Sequence[str]) -> str:
    """Deploy the company's contract for these stations, or find one that an earlier run did. Return its address."""
    market, creation = session.market, _creation(session.market, task, basis_points(settings), stations)
    session.catch_up()
    topics = [f"0x{word:064x}" for word in (int(market.address, 16), task.id, int(session.address, 16))]
    earlier = _events(market, task, "Opened", {"topics": [interface(NAME).topic("Opened"), *topics]})
    for transaction in (log["transactionHash"] for _, log in earlier):
        if address := _created_contract(market, transaction, session.address, creation):
            break
    else:
        receipt = session.send(creation)
        transaction, address = receipt["transactionHash"], checksummed(receipt["contractAddress"])
    StationSplit(market, task, session.address, address, transaction, basis_points(settings), tuple(stations)).record()
    return address


def _record_path(market: Market, task: Task, company: str, address: str) -> Path:
    return market.chain.folder / "state" / "tasks" / market.name / "splits" / f"{task.id}-{company}-{address}.json"


def _creation(market: Market, task: Task, part: int, stations: Sequence[str]) -> Call:
    return interface(NAME).create((market.address, task.id, task.terms.token, task.terms.stake, part, stations))


def _digest(creation: Call) -> str:
    return hashlib.sha256(creation.data).hexdigest()


def _created_contract(market: Market, transaction: str, sender: str, creation: Call) -> str | None:
    """The address that a transaction deployed to, if `sender` sent it and it holds exactly `creation`."""
    sent, receipt = market.chain.rpc("eth_getTransactionByHash", transaction), market.chain.receipt(transaction)
    if not (sent and receipt and receipt.get("contractAddress")):
        return None
    exact = (checksummed(sent["from"]), sent["input"]) == (sender, "0x" + creation.data.hex())
    return checksummed(receipt["contractAddress"]) if exact else None


def _events(market: Market, task: Task, name: str, match: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], Any]]:
    """Confirmed logs since the task was published that decode as this event, whichever contract emitted them."""
    abi, blocks = interface(NAME), (task.events[0].block, market.reader.tip().number)
    for _, logs in market.chain.logs({"topics": [abi.topic(name)], **match}, *blocks, skip_pruned=True):
        for log in logs:
            with suppress(*MALFORMED):
                topics = [bytes.fromhex(topic[2:]) for topic in log["topics"]]
                yield abi.event(topics, bytes.fromhex(log["data"][2:])), log
