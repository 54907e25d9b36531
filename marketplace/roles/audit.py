"""Auditing a task.

Checking votes, price and payouts needs only the chain. Checking reports needs IPFS too, and replaying the decisions
needs the key of a member of the committee.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from nacl.public import PrivateKey

from marketplace.client.ipfs import Missing
from marketplace.client.task_files import TaskFiles
from marketplace.protocol import settlement
from marketplace.protocol.errors import Unavailable
from marketplace.protocol.messages import best_on_chain
from marketplace.protocol.priced_score import priced_score
from marketplace.protocol.task_state import ProposalWithVotes, RoundEvents, Task
from trainer.base.errors import InputError
from trainer.task.refusal import WORDING

if TYPE_CHECKING:
    from marketplace.roles.aggregator.verifier import Verifier

HOLDS, FAILS, UNCHECKED = "holds", "fails", "unchecked"
VERSION_1_REPLAY = "its model follows from its updates, but version 1's guards and values cannot be rerun"
FETCH_TIME = 600


class Check(NamedTuple):
    """The result of one check: it holds, it fails, or it could not be made."""

    round: int | None  # 0 is the opening decision, and None the closing of the task
    check: str
    result: str
    reason: str | None = None


def audit(task_files: TaskFiles, task: Task, key: PrivateKey | None = None, device: str = "cpu") -> dict[str, Any]:
    """Check every decision and the payouts of a task, and return the findings as JSON.

    Given the `key` of a member of its committee, this also works each decision out again from the updates.
    """
    replay = Replay(task_files, task, key, device) if key else None
    checks = list(_checks(task_files, task, replay))
    failure = next((check for check in checks if check.result == FAILS), None)
    return {
        "task": task.id,
        "holds": failure is None,
        "first_failure": failure and failure._asdict(),
        "replayed": replay is not None,
        "checks": [check._asdict() for check in checks],
        "doubts": replay.doubts if replay else [],
    }


def _checks(task_files: TaskFiles, task: Task, replay: "Replay | None") -> Iterator[Check]:
    check, halted = partial(_check, task_files, task), False
    for played, decision in zip(task.rounds, task.decisions, strict=False):
        yield check(played.number, "votes", partial(_votes_fault, task, played, decision))
        yield check(played.number, "report", partial(_report_fault, task_files, task, played, decision))
        if replay and halted:
            yield Check(played.number, "replay", UNCHECKED, "it builds on a round that could not be confirmed")
        elif replay:
            yield check(played.number, "replay", partial(replay.round, played, decision))
            halted = replay.rounds <= played.number
    if replay and task.decisions:
        yield check(len(task.decisions) - 1, "delivery", replay.delivery)
    if task.lines:
        yield check(None, "price", partial(_price_fault, task))
        yield check(None, "payouts", partial(_payouts_fault, task))


def _check(task_files: TaskFiles, task: Task, number: int | None, name: str, fault: Callable[[], str | None]) -> Check:
    """Run `fault`, which returns what is wrong or None. An outage, or files past their time, leave it unchecked."""
    try:
        reason = fault()
    except Missing as error:
        if task_files.expired(task):
            return Check(number, name, UNCHECKED, "its files are past the time for which they were to be kept")
        reason = str(error)
    except Unavailable as error:
        return Check(number, name, UNCHECKED, str(error))
    except InputError as error:
        reason = str(error)
    return Check(number, name, FAILS if reason else HOLDS, reason)


def _votes_fault(task: Task, played: RoundEvents, decision: ProposalWithVotes) -> str | None:
    if strangers := decision.copies.keys() - set(task.members):
        return f"{min(strangers)} voted but is not a member of the committee"
    if len(decision.copies) < task.terms.quorum:
        return f"it has {len(decision.copies)} of the {task.terms.quorum} votes needed"
    if undrawn := played.posts.keys() - set(task.drawn(played.number)):
        return f"seat {min(undrawn)} posted and was not drawn"
    return None


def _report_fault(task_files: TaskFiles, task: Task, played: RoundEvents, decision: ProposalWithVotes) -> str | None:
    """Check a report against the round's draw and posts. `TaskFiles.report` has checked it against the vote."""
    found = task_files.report(task, decision)
    if found.version < task_files.manifest(task).version:  # or a quorum could escape the replay
        return f"it is a report of version {found.version}, in a task of a later version"
    verdict, drawn = found.verdict, set(task.drawn(played.number))
    if unposted := verdict.step.updates.keys() - played.posts.keys():
        return f"it uses an update of seat {min(unposted)}, which posted none"
    if odd := (verdict.refusals.keys() | played.posts.keys()) ^ drawn:
        return f"what it says of seat {min(odd)} does not match who was drawn and who posted"
    if not played.number:
        return None
    served = {seat for earlier in task.rounds[: played.number + 1] for seat in earlier.posts}
    if idle := {seat for seat, points in verdict.points.items() if points} - served:
        return f"it gives points to seat {min(idle)}, which has posted nothing"
    manifest, before = task_files.manifest(task), task_files.report(task, task.decisions[played.number - 1]).verdict
    if verdict.best_score != (verdict.score if verdict.improved else before.best_score):
        return "its best score is neither the earlier one nor that of this round's model"
    best = best_on_chain(verdict, manifest.spec.metric)
    if decision.proposal.best != priced_score(task, played.number, best, stop_at_target=manifest.stop_at_target):
        return "the score that it gives the contract does not follow from its best score"
    if any(settlement.seat_pay(task, decision.proposal)) != (found.best is not None):
        return "it gives the buyer a model for nothing" if found.best else "the buyer pays and gets no model"
    return None


def _price_fault(task: Task) -> str | None:
    due = settlement.earned(task) if task.decisions else None
    return None if task.earned == due else f"the sellers earned {task.earned} base units and were due {due}"


def _payouts_fault(task: Task) -> str | None:
    payees = [*(seat.payee for seat in task.seats), *task.terms.committee, task.terms.buyer]
    if [line.payee for line in task.lines] != payees:
        return "the payees are not the sellers, the committee and the buyer"
    for line, due in zip(task.lines, settlement.amounts_due(task), strict=True):
        if line.amount != due:
            return f"{line.payee} got {line.amount} base units and was due {due}"
    return None


class Replay:
    """Works out each decision again, as a member does before it endorses one."""

    def __init__(self, task_files: TaskFiles, task: Task, key: PrivateKey, device: str) -> None:
        self.doubts: list[str] = []
        self.rounds = 0  # applied so far
        self._task_files, self._task, self._key, self._device = task_files, task, key, device
        self._verifier: Verifier | None = None

    def round(self, played: RoundEvents, decision: ProposalWithVotes) -> str | None:
        """Replay the next decision, and return what is wrong with it, or None."""
        from marketplace.roles.aggregator.verifier import Verifier

        task = self._task
        verifier = self._verifier = self._verifier or Verifier(self._task_files, task, self._key, self._device)
        if self._task_files.report(task, decision).version == 1:
            verifier.apply(task, played)
            self.rounds += 1
            raise Unavailable(VERSION_1_REPLAY)
        if objection := verifier.objection(task, played, decision):
            return objection
        # An update that was left out but is readable now is only a doubt: its seller may have hidden it at the time.
        inbox, refusals = verifier.inbox(task, played), self._task_files.report(task, decision).verdict.refusals
        if refusals.keys() & played.posts.keys():
            inbox.gather(FETCH_TIME, patient=False)
        self.doubts += [
            f"round {played.number} left out seat {seat} ({WORDING[refusals[seat]]}), whose update this member can read"
            for seat in sorted(inbox.direct & refusals.keys())
        ]
        verifier.apply(task, played)
        self.rounds += 1
        return None

    def delivery(self) -> None:
        """Raises unless the voters' copies hold the models that the last decision names."""
        task_files, task, key = self._task_files, self._task, self._key
        initial = task_files.initial_model(task, key)
        task_files.model(task, key, initial)
        if task_files.report(task, task.decisions[-1]).best:
            task_files.model(task, key, initial, best=True)
