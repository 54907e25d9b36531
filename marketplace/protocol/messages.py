"""The public files on IPFS, and the labels of the encrypted ones. Nothing here does any I/O."""

import hashlib
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainSerializer

from marketplace.protocol.addresses import Address
from marketplace.protocol.offer import MAX_ALLOWED
from marketplace.protocol.terms import Proposal, pack_points, to_chain_score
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
    @classmethod
    def parse(cls, raw: Any, source: str) -> Self:
        if isinstance(raw, bytes) and _crowded(raw):
            raise InputError(f"{source} holds over {MAX_VALUES:,} values")
        return super().parse(raw, source)


def _crowded(raw: bytes) -> bool:
    """Marks inside strings do not count, for a seller words part of its own refusal."""
    bare = JSON_TEXT.sub(b"", raw, count=2 * MAX_VALUES)  # a value has at most a name and a text
    return sum(map(bare.count, (b",", b"[", b"{"))) > MAX_VALUES


class Manifest(Message):
    """What anyone may know of a task."""

    version: Literal[1] = 1
    title: Title
    spec: Spec
    job: Word  # the initial weights, the validation set and its statistics, encrypted to the committee
    job_digest: Word
    buyer_key: Word
    allowed: tuple[Address, ...] = Field((), max_length=MAX_ALLOWED)

    def encode(self) -> bytes:
        if len(raw := super().encode()) > MAX_MANIFEST_BYTES or _crowded(raw):
            raise InputError(
                f"the task's manifest exceeds {MAX_MANIFEST_BYTES:,} bytes or {MAX_VALUES:,} values, so nobody would "
                "read it; list fewer categories, columns or sellers"
            )
        return raw


class Report(Message):
    """The whole of a proposal. The chain holds its SHA-256, its best score and its points."""

    version: Literal[1] = 1
    verdict: Verdict
    model: Word  # the digest of the current model
    best: Word | None = None  # and of the best one, once the buyer pays for it


class VoterFiles(Message):
    """A voter's own files for the proposal that it voted for."""

    version: Literal[1] = 1
    report: str  # as the proposer wrote it, since the vote is for these very bytes
    model: Word
    best: Word | None = None
    updates: dict[Seat, Word] = Field({})  # encrypted anew, since a seller may have locked some members out


def proposal_of(text: str, report: Report, metric: str, seats: int) -> Proposal:
    """`seats` is 0 in the opening decision, which gives no points."""
    return Proposal(hashlib.sha256(text.encode()).digest(), *outcome(report.verdict, metric, seats))


def outcome(verdict: Verdict, metric: str, seats: int) -> tuple[int, bytes]:
    """A verdict's best score and points, as the contract takes them."""
    withheld = pack_points({0: verdict.withheld}, 1) if verdict.withheld else b""
    return to_chain_score(METRICS[metric].signed(verdict.best_score)), pack_points(verdict.points, seats) + withheld


class Labels(NamedTuple):
    """What each encrypted file says it is for."""

    chain: int
    market: str

    def job(self, buyer: str, salt: int) -> str:
        return f"job/{self.chain}/{self.market}/{buyer}/{salt}"

    def update(self, task: int, number: int, seller: str) -> str:
        return f"update/{self.chain}/{self.market}/{task}/{number}/{seller}"

    def model(self, task: int) -> str:
        return f"model/{self.chain}/{self.market}/{task}"

    def pin(self, buyer: str, salt: int) -> str:
        """The name under which all of a task's files are pinned."""
        return f"fedmarket/{self.chain}/{self.market}/{buyer}/{salt}"
