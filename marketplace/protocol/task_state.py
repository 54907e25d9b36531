"""A task as the chain's events tell it. Nothing here does any I/O."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from marketplace.protocol.terms import Phase, Progress, Proposal, Terms


class Event(NamedTuple):
    """A decoded log of the market or the pay channel."""

    name: str
    args: Mapping[str, Any]
    block: int
    transaction: str


class Seat(NamedTuple):
    """A seller's place in a task, with its public encryption key and the address that may claim its pay."""

    seller: str
    key: bytes
    payee: str


class Post(NamedTuple):
    """A seller's encrypted update: its IPFS name, and the digest of its plaintext."""

    file: bytes
    digest: bytes


class PayoutLine(NamedTuple):
    """What a closed task owes one party. Lines go seats first, then the committee, then the buyer."""

    place: int
    payee: str
    amount: int
    claimed_to: str | None = None


@dataclass
class ProposalWithVotes:
    """A proposal and the members that voted for it. Each voter stores its own copy of the proposal's files."""

    proposer: str
    proposal: Proposal
    copies: dict[str, bytes]  # by voter, the IPFS name of its `VoterFiles`


@dataclass
class RoundEvents:
    """One round's posts, proposals and decision. Round 0 is enrolment, which the opening decision ends."""

    number: int
    posts: dict[int, Post] = field(default_factory=dict)
    candidates: list[ProposalWithVotes] = field(default_factory=list)
    decision: ProposalWithVotes | None = None

    @property
    def open_candidates(self) -> list[ProposalWithVotes]:
        """The proposals that can still be endorsed, earliest first. A member's new one replaces its last."""
        latest = {candidate.proposer: candidate for candidate in self.candidates}
        return [candidate for candidate in self.candidates if latest[candidate.proposer] is candidate]

    @property
    def voters(self) -> set[str]:
        """The members that proposed or endorsed anything in this round."""
        return {member for candidate in self.candidates for member in candidate.copies}

    @property
    def faulty(self) -> set[str]:
        """Members that voted, but never for what was decided."""
        if self.decision is None:
            return set()
        agreeing = [candidate for candidate in self.candidates if candidate.proposal == self.decision.proposal]
        return self.voters.difference(*(candidate.copies for candidate in agreeing))

    @property
    def seed(self) -> int:
        """The round's random seed. It hashes every post, so nobody knows it before the last one."""
        posted = b"".join(self.posts[seat].digest for seat in sorted(self.posts))
        return int.from_bytes(hashlib.sha256(posted).digest()[:7])


@dataclass
class Task:
    """A task's terms, parties, rounds and payouts, as of one confirmed block."""

    id: int
    terms: Terms
    progress: Progress
    now: int  # the time of the last confirmed block
    budget: int  # with top-ups
    events: Sequence[Event]
    seats: list[Seat] = field(default_factory=list)
    members: list[str] = field(default_factory=list)  # those of the committee that have accepted
    rounds: list[RoundEvents] = field(default_factory=lambda: [RoundEvents(0)])
    lines: list[PayoutLine] = field(default_factory=list)
    earned: int | None = None  # set when it is settled
    closed_in: int | None = None  # the block in which it was settled or cancelled

    @classmethod
    def from_events(cls, events: Sequence[Event], progress: Progress, now: int) -> "Task":
        """Rebuild a task from all of its events, oldest first, and the contract's `progressOf`."""
        terms = Terms(*events[0].args["terms"])
        task = cls(events[0].args["task"], terms, progress, now, terms.budget, events)
        candidate = None
        for name, args, block, _ in events:
            current = task.rounds[-1]
            match name:
                case "ToppedUp":
                    task.budget = args["budget"]
                case "Joined":
                    task.seats.append(Seat(args["seller"], args["key"], args["payee"]))
                case "Accepted":
                    task.members.append(args["member"])
                case "Posted":
                    current.posts[args["seat"]] = Post(args["file"], args["digest"])
                case "Proposed":
                    proposal = Proposal(args["report"], args["best"], args["points"])
                    candidate = ProposalWithVotes(args["member"], proposal, {args["member"]: args["copy"]})
                    current.candidates.append(candidate)
                case "Endorsed":
                    candidate = next(c for c in reversed(current.candidates) if c.proposer == args["proposer"])
                    candidate.copies[args["member"]] = args["copy"]
                case "Decided":
                    current.decision = candidate
                    task.rounds.append(RoundEvents(current.number + 1))
                case "Settled":
                    task.earned = args["earned"]
                case "PoolOpened":
                    owed = enumerate(zip(args["payees"], args["amounts"], strict=True))
                    task.lines, task.closed_in = [PayoutLine(place, *line) for place, line in owed], block
                case "Claimed":
                    task.lines[args["index"]] = task.lines[args["index"]]._replace(claimed_to=args["to"])
        return task

    @property
    def phase(self) -> Phase:
        """The phase at the time of the last confirmed block."""
        return self.progress.phase(self.now)

    @property
    def state(self) -> str:
        """The phase as users see it: one of `terms.STATES`."""
        if self.phase == Phase.CLOSED:
            return "cancelled" if self.earned is None else "settled"
        return self.phase.name.lower()

    @property
    def round(self) -> RoundEvents:
        """The current round, which has no decision yet."""
        return self.rounds[-1]

    @property
    def decisions(self) -> list[ProposalWithVotes]:
        """One for each decided round, the opening first."""
        return [played.decision for played in self.rounds if played.decision]

    @property
    def rounds_decided(self) -> int:
        """How many rounds of training are decided. The opening decision does not count."""
        return max(len(self.decisions) - 1, 0)

    @property
    def unclaimed(self) -> list[PayoutLine]:
        """The payout lines that still hold money."""
        return [line for line in self.lines if line.amount and line.claimed_to is None]

    @property
    def closable_since(self) -> int | None:
        """The time from which anyone may settle or cancel the task.

        None while it is under way, and once it is closed.
        """
        closes_at = self.progress.closes_at
        return {
            Phase.FAILED: closes_at,
            Phase.OVERDUE: closes_at + self.terms.decide_time + 1,
            Phase.FINISHED: closes_at - self.terms.round_time,
        }.get(self.phase)

    def seat_of(self, seller: str) -> int | None:
        """The number of a seller's seat, or None if it has not joined."""
        return next((index for index, seat in enumerate(self.seats) if seat.seller == seller), None)

    def drawn(self, number: int) -> list[int]:
        """The seats that were picked to train in round `number`."""
        progress = self.progress
        then = progress._replace(first_drawn=progress.first_drawn - (progress.round - number) * progress.per_round)
        return [seat for seat in range(progress.seats) if number and then.draws(seat)]

    def voting_order(self) -> list[str]:
        """The members in the order in which they are expected to vote in the current round.

        Only a quorum votes, which saves gas, so the order rotates each round. A member that missed its turn, or voted
        only for losing proposals, goes to the back until it next votes for what is decided.
        """
        demoted: set[str] = set()
        order: list[str] = []
        for played in self.rounds:
            turn = played.number % max(len(self.members), 1)
            order = sorted(self.members[turn:] + self.members[:turn], key=demoted.__contains__)
            demoted = demoted.union(order[: self.terms.quorum], played.faulty) - (played.voters - played.faulty)
        return order
