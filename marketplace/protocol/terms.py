"""The contracts' records, field for field, and the rules that a client must work out without asking them."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from trainer.base.errors import InputError

ZERO_ADDRESS = "0x" + "00" * 20
NO_ALLOW_LIST = bytes(32)
BASIS_POINTS = 10_000
SCORE_SCALE = 10**9
POINT_BYTES = 3
MAX_SELLERS = 1000
MAX_COMMITTEE = 16
STATES = ("enrolling", "failed", "training", "deciding", "overdue", "finished", "settled", "cancelled")


class StoredStage(IntEnum):
    """The contract's `Stage`: what it stores of a task's life. Together with the time, this gives the `Phase`."""

    ABSENT = 0
    SHORT = 1  # of the sellers or members that it needs to open
    RUNNING = 2
    FINISHED = 3
    CLOSED = 4


class Phase(IntEnum):
    """Where a task stands at a given time, as the contract's `phaseOf` reports it."""

    ABSENT = 0
    ENROLLING = 1
    FAILED = 2  # enrolment ended with too few sellers or members
    TRAINING = 3
    DECIDING = 4
    OVERDUE = 5  # the committee let a decision run out of time
    FINISHED = 6
    CLOSED = 7


class Terms(NamedTuple):
    """What the buyer fixes when it publishes a task.

    Amounts are in the token's base units, times in seconds, and scores as `to_chain_score` gives them.
    """

    buyer: str
    token: str
    budget: int
    fee: int
    stake: int
    bond: int
    target: int
    least_gain: int
    guaranteed: int  # in basis points of the budget
    rounds: int
    enrol_time: int
    round_time: int
    decide_time: int
    keep_time: int
    min_sellers: int
    max_sellers: int
    per_round: int
    quorum: int
    manifest: bytes
    allow_list: bytes
    salt: int
    committee: tuple[str, ...]

    @property
    def escrow(self) -> int:
        """What the buyer deposits when it publishes: the budget, and the committee's fee for every round."""
        return self.budget + self.fee * self.rounds


class Progress(NamedTuple):
    """A task's changing state, as the contract's `progressOf` returns it."""

    stage: int
    round: int
    closes_at: int  # when enrolment, or the round's training, ends
    decide_time: int
    seats: int
    per_round: int
    first_drawn: int  # the round draws `per_round` seats from this one on, wrapping round
    posted: int
    members: int
    quorum: int
    history: bytes  # a running hash that a vote must quote, so that it counts only for the state that the voter saw

    def phase(self, now: int) -> Phase:
        """The phase at the time `now`."""
        if self.stage not in (StoredStage.SHORT, StoredStage.RUNNING):
            return Phase[StoredStage(self.stage).name]
        if now < self.closes_at:
            return Phase.TRAINING if self.round else Phase.ENROLLING
        if self.stage == StoredStage.SHORT:
            return Phase.FAILED
        return Phase.OVERDUE if now > self.closes_at + self.decide_time else Phase.DECIDING

    def deadline(self, now: int) -> int | None:
        """The first second at which the phase changes without any transaction, or None if it never does."""
        match self.phase(now):
            case Phase.ENROLLING | Phase.TRAINING:
                return self.closes_at
            case Phase.DECIDING:
                return self.closes_at + self.decide_time + 1
        return None

    def draws(self, seat: int) -> bool:
        """Whether a seat is picked to train in the current round."""
        return (seat - self.first_drawn) % self.seats < self.per_round


class Proposal(NamedTuple):
    """What a vote is for. The contract's struct has `Progress.history` before these fields."""

    report: bytes  # the report's SHA-256
    best: int  # the best score so far
    points: bytes

    @property
    def seat_points(self) -> list[int]:
        """The points unpacked, in the order of the seats."""
        return [int.from_bytes(self.points[i : i + POINT_BYTES]) for i in range(0, len(self.points), POINT_BYTES)]


def pack_points(points: Mapping[int, int], seats: int) -> bytes:
    """Pack the points of seats 0 to `seats - 1` as the contract reads them. A seat that is not listed gets 0."""
    return b"".join(points.get(seat, 0).to_bytes(POINT_BYTES) for seat in range(seats))


def to_chain_score(signed: float) -> int:
    """Convert a score, signed so that higher is better, to the contract's fixed point."""
    if not abs(signed) * SCORE_SCALE < 2**71:
        raise InputError(f"a score of {abs(signed):g} is too large for the chain; give the target in larger units")
    return round(signed * SCORE_SCALE)


def from_chain_score(score: int) -> float:
    """Convert a fixed-point score to the metric's own units.

    No metric is negative: the sign on chain only says whether lower is better, so it is dropped.
    """
    return abs(score) / SCORE_SCALE
