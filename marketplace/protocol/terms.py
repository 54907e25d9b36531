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
    ABSENT = 0
    SHORT = 1
    RUNNING = 2
    FINISHED = 3
    CLOSED = 4


class Phase(IntEnum):
    ABSENT = 0
    ENROLLING = 1
    FAILED = 2
    TRAINING = 3
    DECIDING = 4
    OVERDUE = 5
    FINISHED = 6
    CLOSED = 7


class Terms(NamedTuple):
    """Amounts are in the token's base units, times in seconds, and scores as `to_chain_score` gives them."""

    buyer: str
    token: str
    budget: int
    fee: int
    stake: int
    bond: int
    target: int
    least_gain: int
    guaranteed: int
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
        return self.budget + self.fee * self.rounds


class Progress(NamedTuple):
    stage: int
    round: int
    closes_at: int
    decide_time: int
    seats: int
    per_round: int
    first_drawn: int
    posted: int
    members: int
    quorum: int
    history: bytes

    def phase(self, now: int) -> Phase:
        if self.stage not in (StoredStage.SHORT, StoredStage.RUNNING):
            return Phase[StoredStage(self.stage).name]
        if now < self.closes_at:
            return Phase.TRAINING if self.round else Phase.ENROLLING
        if self.stage == StoredStage.SHORT:
            return Phase.FAILED
        return Phase.OVERDUE if now > self.closes_at + self.decide_time else Phase.DECIDING

    def deadline(self, now: int) -> int | None:
        """The first second at which time alone changes the phase."""
        match self.phase(now):
            case Phase.ENROLLING | Phase.TRAINING:
                return self.closes_at
            case Phase.DECIDING:
                return self.closes_at + self.decide_time + 1
        return None

    def draws(self, seat: int) -> bool:
        return (seat - self.first_drawn) % self.seats < self.per_round


class Proposal(NamedTuple):
    """What a vote is for. On chain it follows the history that the voter saw."""

    report: bytes
    best: int
    points: bytes

    @property
    def seat_points(self) -> list[int]:
        return [int.from_bytes(self.points[i : i + POINT_BYTES]) for i in range(0, len(self.points), POINT_BYTES)]


def pack_points(points: Mapping[int, int], seats: int) -> bytes:
    return b"".join(points.get(seat, 0).to_bytes(POINT_BYTES) for seat in range(seats))


def to_chain_score(signed: float) -> int:
    """A score for which higher is better, in fixed point."""
    if not abs(signed) * SCORE_SCALE < 2**71:
        raise InputError(f"a score of {abs(signed):g} is too large for the chain; give the target in larger units")
    return round(signed * SCORE_SCALE)


def from_chain_score(score: int) -> float:
    """In the metric's own units. No metric is negative, so the sign only says which way is better."""
    return abs(score) / SCORE_SCALE
