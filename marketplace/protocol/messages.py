"""The public files on IPFS, and the labels of the encrypted ones. Nothing here does any I/O."""

import hashlib
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from marketplace.protocol.addresses import Address
from marketplace.protocol.offer import MAX_ALLOWED
from marketplace.protocol.terms import Proposal, pack_points, to_chain_score
from marketplace.protocol.version_1 import migrated_verdict
from trainer.base.errors import InputError
from trainer.base.metrics import METRICS
from trainer.base.schema import Schema
from trainer.round.verdict import MAX_SEATS, MAX_VERDICT_BYTES, Seat, Verdict
from trainer.task.spec import Spec

MAX_MANIFEST_BYTES = 2**22
COPY_BYTES_A_SEAT = 2 * MAX_VERDICT_BYTES // MAX_SEATS
MAX_VALUES = 100_000  # in one file; each can be a fault, and the parser spends a kilobyte on every fault
JSON_TEXT = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)

Word = Annotated[
    bytes,
    BeforeValidator(lambda value: bytes.fromhex(value) if isinstance(value, str) else value),
    Field(min_length=32, max_length=32),
    PlainSerializer(bytes.hex),
]
Title = Annotated[str, Field(max_length=200)]


class Message(Schema):
    """A JSON file that another party wrote."""

    @classmethod
    def parse(cls, raw: Any, source: str) -> Self:
        """Read it, unless it holds more than MAX_VALUES values."""
        if isinstance(raw, bytes) and _crowded(raw):
            raise InputError(f"{source} holds over {MAX_VALUES:,} values")
        return super().parse(raw, source)


def _crowded(raw: bytes) -> bool:
    """Whether JSON holds over MAX_VALUES values, by counting the commas and brackets outside its strings."""
    bare = JSON_TEXT.sub(b"", raw, count=2 * MAX_VALUES)  # a value has at most a name and a text
    return sum(map(bare.count, (b",", b"[", b"{"))) > MAX_VALUES


class Manifest(Message):
    """What anyone may know of a task."""

    version: Literal[1, 2] = 2
    title: Title
    spec: Spec
    job: Word  # the validation bundle, encrypted to the committee; published manifests fix this name
    job_digest: Word
    buyer_key: Word
    allowed: tuple[Address, ...] = Field((), max_length=MAX_ALLOWED)
    stop_at_target: bool = True  # version 1 lacks this, and always stopped

    def encode(self) -> bytes:
        """The manifest as JSON. Raises if it is too large for others to read."""
        if len(raw := super().encode()) > MAX_MANIFEST_BYTES or _crowded(raw):
            raise InputError(
                f"the task's manifest exceeds {MAX_MANIFEST_BYTES:,} bytes or {MAX_VALUES:,} values, so nobody would "
                "read it; list fewer categories, columns or sellers"
            )
        return raw


class Report(Message):
    """The whole of a proposal. The chain holds its SHA-256, its priced score and its points."""

    version: Literal[1, 2] = 2
    verdict: Verdict
    model: Word  # the digest of the current model
    best: Word | None = None  # and of the best one, once the buyer pays for it
    priced: int | None = Field(None, gt=-(2**71), lt=2**71)  # see `priced_score`; in version 1 it was the best score

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, raw: Any) -> Any:
        if not (isinstance(raw, dict) and raw.get("version") == 1):
            return raw
        try:
            return raw | {"verdict": migrated_verdict(raw["verdict"])}
        except (AttributeError, KeyError, OverflowError, TypeError):
            raise ValueError("it is not a report of version 1") from None


class VoterFiles(Message):
    """A voter's own files for the proposal that it voted for."""

    version: Literal[1] = 1
    report: str  # as the proposer wrote it, since the vote is for these very bytes
    model: Word
    best: Word | None = None
    updates: dict[Seat, Word] = Field({})  # encrypted anew, since a seller may have locked some members out


def proposal_of(text: str, report: Report, metric: str, seats: int) -> Proposal:
    """What a vote for the report names on chain. `seats` is 0 in the opening decision, which gives no points."""
    priced = best_on_chain(report.verdict, metric) if report.priced is None else report.priced
    return Proposal(hashlib.sha256(text.encode()).digest(), priced, points_on_chain(report.verdict, seats))


def best_on_chain(verdict: Verdict, metric: str) -> int:
    """A verdict's best score in the chain's fixed point, where higher is better."""
    return to_chain_score(METRICS[metric].signed(verdict.best_score))


def points_on_chain(verdict: Verdict, seats: int) -> bytes:
    """A verdict's points as the contract takes them. Withheld points follow the last seat's, and pay nobody."""
    return pack_points(verdict.points, seats) + (pack_points({0: verdict.withheld}, 1) if verdict.withheld else b"")


class Labels(NamedTuple):
    """What each encrypted file says it is for."""

    chain: int
    market: str

    def bundle(self, buyer: str, salt: int) -> str:
        """A buyer's validation bundle."""
        return f"job/{self.chain}/{self.market}/{buyer}/{salt}"

    def update(self, task: int, number: int, seller: str) -> str:
        """A seller's update in one round."""
        return f"update/{self.chain}/{self.market}/{task}/{number}/{seller}"

    def model(self, task: int) -> str:
        """Any of a task's models."""
        return f"model/{self.chain}/{self.market}/{task}"

    def pin(self, buyer: str, salt: int) -> str:
        """The name under which all of a task's files are pinned."""
        return f"fedmarket/{self.chain}/{self.market}/{buyer}/{salt}"
