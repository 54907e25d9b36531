"""A task's files on IPFS. Whatever is read is first checked against what the chain committed to."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, TypeVar

from nacl.public import PrivateKey

from marketplace.client.ipfs import Missing, Storage
from marketplace.client.market import Market
from marketplace.protocol import envelope
from marketplace.protocol.errors import Unavailable
from marketplace.protocol.messages import (
    COPY_BYTES_A_SEAT,
    MAX_MANIFEST_BYTES,
    Labels,
    Manifest,
    Report,
    VoterFiles,
    proposal_of,
)
from marketplace.protocol.task_state import ProposalWithVotes, Task
from marketplace.protocol.terms import Terms
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from trainer.task.checkpoint import Checkpoint

T = TypeVar("T")


class TaskFiles:
    """Stores and fetches the manifests, reports and models of a market's tasks."""

    def __init__(self, market: Market) -> None:
        self.market = market
        self.labels = Labels(market.chain.id, market.address)
        self._manifest = lru_cache(maxsize=64)(self._read_manifest)

    @cached_property
    def storage(self) -> Storage:
        """The profile's IPFS node. It is set up on first use, so commands that read only the chain need none."""
        try:
            return Storage(self.market.chain.profile.require("ipfs"))
        except InputError as error:  # a bad setting here must not be blamed on another party's file
            raise Unavailable(str(error)) from None

    def pin_name(self, terms: Terms) -> str:
        """The name under which all of a task's files are pinned."""
        return self.labels.pin(terms.buyer, terms.salt)

    def put(self, terms: Terms, content: bytes) -> bytes:
        """Store and pin a public file of a task, and return its IPFS name."""
        return self.storage.put(content, self.pin_name(terms))

    def put_sealed(self, terms: Terms, label: str, payload: bytes, readers: Iterable[bytes]) -> bytes:
        """Encrypt a payload to the public keys in `readers`, store it, and return its IPFS name."""
        return self.put(terms, envelope.seal(label, payload, readers))

    def get_sealed(self, file: bytes, digest: bytes, label: str, key: PrivateKey, limit: int) -> bytes:
        """Download and decrypt a payload of at most `limit` bytes, checking its label and digest."""
        return envelope.unseal(label, self.storage.get(file, limit + envelope.OVERHEAD), key, digest)

    def release(self, task: Task) -> None:
        """Unpin all of a task's files on this node."""
        self.storage.release(self.pin_name(task.terms))

    def manifest(self, task: Task) -> Manifest:
        """The task's public description."""
        with self._explaining_expiry(task):
            return self._manifest(task.terms.manifest)

    def expired(self, task: Task) -> bool:
        """Whether the task's `keep_time` is over, so that nobody need hold its files any longer."""
        until = self.market.kept_until(task)
        return until is not None and self.market.clock() > until

    @contextmanager
    def _explaining_expiry(self, task: Task) -> Iterator[None]:
        """Say that a file is missing because it expired, if it did, so that no node gets the blame."""
        try:
            yield
        except Missing:
            if not self.expired(task):
                raise
            until = datetime.fromtimestamp(self.market.kept_until(task) or 0, UTC)
            raise Missing(
                f"the files of task {task.id} expired on {until:%Y-%m-%d %H:%M} UTC, at the end of its keep_time; "
                "ask a party that fetched them in time for a copy"
            ) from None

    def report(self, task: Task, candidate: ProposalWithVotes) -> Report:
        """A proposal's report, checked against the digest, best score and points on chain."""
        return self.from_copies(task, candidate, lambda _, report: report, "report")

    def from_copies(
        self, task: Task, candidate: ProposalWithVotes, read: Callable[[VoterFiles, Report], T], what: str
    ) -> T:
        """Return `read(files, report)` for the first voter whose copy of a proposal's files works.

        Cached copies are tried first, since looking for a lost file is slow. If none works, this raises Missing, and
        `what` names the thing that was sought.
        """
        problem: InputError | None = None
        for file in sorted(candidate.copies.values(), key=lambda file: self._recall(file) is None):
            try:
                return read(*self._copy(task, candidate, file))
            except InputError as error:
                if is_outage(error):
                    raise
                problem = error
        with self._explaining_expiry(task):
            raise Missing(f"no voter's copy of the {what} of task {task.id} can be read: {problem}")

    def _copy(self, task: Task, candidate: ProposalWithVotes, file: bytes) -> tuple[VoterFiles, Report]:
        raw = self._recall(file) or self.storage.get(file, COPY_BYTES_A_SEAT * (len(task.seats) + 1))
        copy, report = _parse_copy(raw)
        seats = len(task.seats) if candidate.proposal.points else 0
        if proposal_of(copy.report, report, self.manifest(task).spec.metric, seats) != candidate.proposal:
            raise InputError("its report is not the one that was voted for")
        self._remember(file, raw)
        return copy, report

    def initial_model(self, task: Task, key: PrivateKey) -> "Checkpoint":
        """The model that the opening decision published, with its frozen tensors."""
        from trainer.task.checkpoint import Checkpoint

        return Checkpoint.loads(self._model(task, task.decisions[0], key, best=False), self.manifest(task).spec)

    def model(self, task: Task, key: PrivateKey, initial: "Checkpoint", *, best: bool = False) -> "Checkpoint":
        """The last decision's current model, or its best one. `initial` supplies the frozen tensors."""
        if len(task.decisions) == 1:
            return initial
        return initial.with_trained(self._model(task, task.decisions[-1], key, best=best))

    def _model(self, task: Task, decision: ProposalWithVotes, key: PrivateKey, *, best: bool) -> bytes:
        limit = self.manifest(task).spec.max_checkpoint_bytes

        def read(copy: VoterFiles, report: Report) -> bytes:
            file, digest = (copy.best, report.best) if best else (copy.model, report.model)
            if file is None or digest is None:
                raise InputError("it names no best model")
            return self.get_sealed(file, digest, self.labels.model(task.id), key, limit)

        return self.from_copies(task, decision, read, "model")

    def _read_manifest(self, file: bytes) -> Manifest:
        raw = self._recall(file) or self.storage.get(file, MAX_MANIFEST_BYTES)
        manifest = Manifest.parse(raw, "the task's manifest")
        self._remember(file, raw)
        return manifest

    def _recall(self, file: bytes) -> bytes | None:
        return self.market.index.recall(f"file/{file.hex()}")

    def _remember(self, file: bytes, raw: bytes) -> None:
        if self._recall(file) is None:
            self.market.index.remember(f"file/{file.hex()}", raw)


@lru_cache(maxsize=32)
def _parse_copy(raw: bytes) -> tuple[VoterFiles, Report]:
    copy = VoterFiles.parse(raw, "a vote's copy")
    return copy, Report.parse(copy.report.encode(), "a vote's report")


def is_outage(error: Exception) -> bool:
    """Whether an error comes from this party's own chain or IPFS node, and so says nothing of another's file."""
    return isinstance(error, Unavailable) and not isinstance(error, Missing)
