"""StationSplit, the contract that receives a company's pay and shares it with its stations."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from marketplace.client.market import Market
from marketplace.client.session import Session, proof_of
from marketplace.ethereum.abi import MALFORMED, Call, Contract, checksummed, interface
from marketplace.protocol.errors import Refused
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import BASIS_POINTS
from trainer.higas.settings import HigasSettings

NAME = "StationSplit"
POINT_BITS = 16
WHOLE = 2**POINT_BITS - 1
EVENTS = ("Opened", "Collected", "Allotted", "Withdrawn")


@dataclass
class StationSplit:
    """One such contract, as its events describe it. A station's place is its index in `stations`."""

    market: Market
    task: Task
    company: str
    address: str
    transaction: str  # the hash of the transaction that deployed it
    part: int  # the stations' part, in basis points
    stations: tuple[str, ...]
    received: int | None = None
    points: list[int] | None = None
    report: bytes | None = None
    withdrawn: set[int] = field(default_factory=set)  # the places that have withdrawn; the last is the company's

    @classmethod
    def of(cls, market: Market, task: Task, seat: int) -> Self | None:
        """Read the contract that is a seat's payee, or None if that emitted no `Opened` event for the seat.

        Any contract can emit these events, so check `genuine` before trusting it.
        """
        company, payee, found = task.seats[seat].seller, task.seats[seat].payee, None
        for name, args, log in _events(market, task, {"address": payee}) if payee != company else ():
            if found is None:
                if (name, args.get("task"), args.get("company")) != ("Opened", task.id, company):
                    return None
                found = cls(market, task, company, payee, log["transactionHash"], args["part"], args["stations"])
            elif name == "Collected":
                found.received = args["received"]
            elif name == "Allotted":
                found.points = [args["points"] >> POINT_BITS * place & WHOLE for place in range(len(found.stations))]
                found.report = args["report"]
            elif name == "Withdrawn":
                found.withdrawn.add(args["place"])
        return found

    @property
    def genuine(self) -> bool:
        """Whether the company deployed it from this release's bytecode, with the terms that its events state."""
        creation = _creation(self.market, self.task, self.part, self.stations)
        return _created_contract(self.market, self.transaction, self.company, creation) == self.address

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
    for _, _, log in _events(market, task, {"topics": [interface(NAME).topic("Opened"), *topics]}):
        if made := _created_contract(market, log["transactionHash"], session.address, creation):
            return made
    return checksummed(session.send(creation)["contractAddress"])


def _creation(market: Market, task: Task, part: int, stations: Sequence[str]) -> Call:
    return interface(NAME).create((market.address, task.id, task.terms.token, task.terms.stake, part, stations))


def _created_contract(market: Market, transaction: str, sender: str, creation: Call) -> str | None:
    """The address that a transaction deployed to, if `sender` sent it and it holds exactly `creation`."""
    sent, receipt = market.chain.rpc("eth_getTransactionByHash", transaction), market.chain.receipt(transaction)
    if not (sent and receipt and receipt.get("contractAddress")):
        return None
    exact = (checksummed(sent["from"]), sent["input"]) == (sender, "0x" + creation.data.hex())
    return checksummed(receipt["contractAddress"]) if exact else None


def _events(market: Market, task: Task, match: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any], Any]]:
    """Confirmed logs since the task was published that decode as StationSplit's, whichever contract emitted them."""
    abi, tip = interface(NAME), market.index.tip
    names = {abi.topic(name): name for name in EVENTS}
    for _, logs in market.chain.logs(
        {"topics": [list(names)], **match}, task.events[0].block, tip.number if tip else 0
    ):
        for log in logs:
            with suppress(*MALFORMED):
                topics = [bytes.fromhex(topic[2:]) for topic in log["topics"]]
                yield names[log["topics"][0]], abi.event(topics, bytes.fromhex(log["data"][2:])), log
