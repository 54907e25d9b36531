"""One member's own working-out of one task: what it would decide, and whether another's proposal holds."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from nacl.public import PrivateKey

from marketplace.client.task_files import TaskFiles
from marketplace.protocol import envelope, settlement
from marketplace.protocol.messages import Report, best_on_chain, points_on_chain
from marketplace.protocol.priced_score import priced_score
from marketplace.protocol.task_state import ProposalWithVotes, RoundEvents, Task
from marketplace.protocol.terms import Proposal
from marketplace.roles.aggregator.inbox import Inbox
from trainer.base.errors import InputError
from trainer.round import transitions as rules
from trainer.round.agreement import objection
from trainer.round.state import State
from trainer.round.verdict import Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.refusal import Refusal
from trainer.task.spec import MAX_BUNDLE_BYTES

DOWNLOADS = 32


class Result(NamedTuple):
    """The state, the models and the price that a verdict leads to."""

    state: State
    model: bytes
    best: bytes | None  # None while the buyer pays nothing
    digests: tuple[bytes, bytes | None]
    priced: int


class Verifier:
    """Holds one member's state of one task, and works out each round from the updates that it can read."""

    def __init__(
        self, task_files: TaskFiles, task: Task, key: PrivateKey, device: str = "cpu", scheduler: str | None = None
    ) -> None:
        self._task_files, self._key, self._terms = task_files, key, task.terms
        manifest = task_files.manifest(task)
        self.spec, self._stop_at_target = manifest.spec, manifest.stop_at_target
        sealed = task_files.storage.get(manifest.job, MAX_BUNDLE_BYTES + envelope.OVERHEAD)
        label = task_files.labels.bundle(task.terms.buyer, task.terms.salt)
        bundle = ValidationBundle.loads(self.spec, envelope.unseal(label, sealed, key, manifest.job_digest))
        self.state = rules.start(bundle, device, scheduler)
        self._applied: list[Proposal] = []
        self._threads = ThreadPoolExecutor(DOWNLOADS)
        self._inbox: Inbox | None = None
        self._verdicts: dict[tuple[frozenset[int], int], Verdict] = {}
        self._result: tuple[Verdict, Result] | None = None

    def follows(self, task: Task) -> bool:
        """False after a reorganisation has undone a decision that it built on."""
        decided = [decision.proposal for decision in task.decisions]
        return task.terms == self._terms and decided[: len(self._applied)] == self._applied

    def catch_up(self, task: Task) -> None:
        """Apply the decisions that it has not applied yet."""
        for played in task.rounds[len(self._applied) : -1]:
            self.apply(task, played)

    def apply(self, task: Task, played: RoundEvents) -> None:
        """Move on by the next decision. It measures and values nothing, so a restart is quick."""
        assert played.decision is not None
        report, inbox = self._task_files.report(task, played.decision), self.inbox(task, played)
        inbox.recover(task, played.decision, set(report.verdict.step.updates))
        result = self.result(task, played, report.verdict)
        # The opening model is the buyer's own, in a file whose header each release writes in its own version.
        if played.number and result.digests[0] != report.model:
            raise InputError(f"the model of round {played.number} does not follow from its step")
        self.state, self._inbox, self._verdicts, self._result = result.state, None, {}, None
        self._applied.append(played.decision.proposal)

    def inbox(self, task: Task, played: RoundEvents, *, host: bool = False) -> Inbox:
        """The round's inbox, fetching any new posts. With `host`, this member's copies are made as they come."""
        known = self._inbox
        if known is None or not known.serves(task, played):
            known = self._inbox = Inbox(self._task_files, task, played.number, self._key, self._threads)
            self._verdicts, self._result = {}, None
        known.fetch(played, host=host)
        return known

    def report(self, task: Task, played: RoundEvents) -> Report:
        """Its own proposal, from every update that it has been able to read."""
        verdict = self._verdict(task, played, frozenset(self.inbox(task, played).updates))
        result = self.result(task, played, verdict)
        return Report(verdict=verdict, model=result.digests[0], best=result.digests[1], priced=result.priced)

    def objection(self, task: Task, played: RoundEvents, candidate: ProposalWithVotes) -> str | None:
        """Why a proposal does not hold, if it does not. Raises Missing when its files cannot be read."""
        report, inbox = self._task_files.report(task, candidate), self.inbox(task, played)
        used, theirs = frozenset(played.posts.keys() - report.verdict.refusals.keys()), report.verdict
        inbox.recover(task, candidate, set(used))
        if left_out := inbox.direct - used:
            return f"it leaves out the update of seat {min(left_out)}, which is sound"
        if not theirs.step.updates.keys() <= used:
            return "its step has an update that it also refuses"
        if objection(self.state, inbox.updates, self._verdict(task, played, used), theirs) and (
            part := objection(self.state, inbox.updates, self._decide(task, played, used, theirs), theirs)
        ):
            return f"it has {part}"
        result = self.result(task, played, theirs)
        if result.priced != report.priced:
            return "the score that it gives the contract does not follow from its best score"
        return None if result.digests == (report.model, report.best) else "its models do not follow from its step"

    def result(self, task: Task, played: RoundEvents, verdict: Verdict) -> Result:
        """Where the verdict leads. The latest answer is kept."""
        if self._result is None or self._result[0] != verdict:
            state = rules.advance(self.state, self.inbox(task, played).updates, verdict)
            model = state.current.dump_trained() if played.number else state.current.dumps()
            best_score, points = best_on_chain(verdict, self.spec.metric), points_on_chain(verdict, len(task.seats))
            priced = priced_score(task, played.number, best_score, stop_at_target=self._stop_at_target)
            paid = played.number and any(settlement.seat_pay(task, Proposal(b"", priced, points)))
            best = (model if state.best is state.current else state.best.dump_trained()) if paid else None
            label = self._task_files.labels.model(task.id)
            digests = envelope.digest(label, model), None if best is None else envelope.digest(label, best)
            self._result = verdict, Result(state, model, best, digests, priced)
        return self._result[1]

    def _verdict(self, task: Task, played: RoundEvents, used: frozenset[int]) -> Verdict:
        if (used, played.seed) not in self._verdicts:
            self._verdicts[used, played.seed] = self._decide(task, played, used, None)
        return self._verdicts[used, played.seed]

    def _decide(self, task: Task, played: RoundEvents, used: frozenset[int], proposed: Verdict | None) -> Verdict:
        if not played.number:
            return rules.opening(self.state)
        inbox, drawn = self.inbox(task, played), task.drawn(played.number)
        updates = {seat: inbox.updates[seat] for seat in sorted(used)}
        refused = {seat: inbox.refused.get(seat, Refusal.ABSENT) for seat in drawn if seat not in used}
        return rules.decide(self.state, updates, played.seed, proposed=proposed, refused=refused)
