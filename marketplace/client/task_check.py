"""Checking a task's logs against the contracts' state, which every node keeps whole."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from marketplace.client.logs import Log, LogSource
from marketplace.ethereum.abi import MALFORMED
from marketplace.ethereum.chain import Block
from marketplace.protocol import history, settlement
from marketplace.protocol.errors import Refused
from marketplace.protocol.task_state import PayoutLine, Task
from marketplace.protocol.terms import Phase, Progress, Terms

NONSENSE = (LookupError, StopIteration, ValueError, TypeError, AttributeError, *MALFORMED)  # from incomplete logs


class TaskCheck:
    """One task's state at one block. The node is asked for each part of it once.

    The state vouches for the terms, every enrolment, post and decision, the budget, the payout lines and the claims.
    It says nothing of votes that decided nothing.
    """

    def __init__(self, source: LogSource, number: int, tip: Block) -> None:
        self._source, self.number, self.tip = source, number, tip
        self.progress = Progress(*source.chain.call(source.market("progressOf", number), tip.number))
        self._ask, self._slot = cache(self._ask_about), cache(self._read_slot)

    def whole(self, logs: Sequence[Log]) -> Task | None:
        """The task that these logs give, or None unless they account for all of its state."""
        task = self._up_to_closing(logs)
        if task is None or task.phase != Phase.CLOSED:
            return task if task and not task.lines else None
        if not task.lines or (task.earned is None) == bool(task.decisions):
            return None
        return task if self._unclaimed(task) == [line.claimed_to is None for line in task.lines] else None

    def completed(self, logs: Sequence[Log], own: Collection[str]) -> Task | None:
        """A closed task whose last logs are lost, with its payout lines and claims taken from the state, or None.

        The lines follow from the last decision, and any that is unclaimed proves them all. If none is, the logs must
        show that the `own` accounts were paid. A claim whose log is lost is shown as paid to its payee.
        """
        try:
            paid_to = {log.event.args["index"]: log.event.args["to"] for log in logs if log.event.name == "Claimed"}
            task = self._up_to_closing([log for log in logs if log.event.name != "Claimed"])
        except NONSENSE:
            return None
        if task is None or task.phase != Phase.CLOSED:
            return None
        logged = bool(task.lines)
        if not logged:
            payees = [*(seat.payee for seat in task.seats), *task.terms.committee, task.terms.buyer]
            owed = enumerate(zip(payees, settlement.amounts_due(task), strict=True))
            task = replace(task, lines=[PayoutLine(place, *line) for place, line in owed], closed_in=self.tip.number)
        unclaimed, ours = self._unclaimed(task), {line.place for line in task.unclaimed if line.payee in own}
        if not (logged or any(unclaimed) or (ours and ours <= paid_to.keys())):
            return None
        lines = [
            line._replace(claimed_to=None if waits else paid_to.get(line.place, line.payee))
            for line, waits in zip(task.lines, unclaimed, strict=True)
        ]
        return replace(task, lines=lines, earned=settlement.earned(task) if task.decisions else None)

    def has_terms(self, terms: Terms) -> bool:
        """Whether these are the very terms of this task."""
        return self._ask("taskOf", terms) == self.number

    def _up_to_closing(self, logs: Sequence[Log]) -> Task | None:
        progress = self.progress
        try:
            task = Task.from_events([log.event for log in logs], progress, self.tip.timestamp)
            found = (task.id, task.round.number, len(task.round.posts), len(task.seats), len(task.members))
            sound = (
                found == (self.number, progress.round, progress.posted, progress.seats, progress.members)
                and history.history_of(task) == progress.history
                and all(len(decision.copies) >= progress.quorum for decision in task.decisions)
            )
        except NONSENSE:
            return None
        return task if sound and self._ask("budgetOf", task.terms) == task.budget else None

    def _unclaimed(self, task: Task) -> list[bool]:
        words = [self._slot(slot) for slot in history.unclaimed_slots(self._source.market.address, task)]
        places = (divmod(line.place, history.LINES_PER_WORD) for line in task.lines)
        return [bool(words[word] >> bit & 1) for word, bit in places]

    def _ask_about(self, function: str, terms: Terms) -> int | None:
        try:
            return int(self._source.chain.call(self._source.market(function, terms), self.tip.number))
        except Refused:  # no task has these terms
            return None

    def _read_slot(self, slot: int) -> int:
        word = self._source.chain.rpc(
            "eth_getStorageAt", self._source.channel.address, f"0x{slot:064x}", hex(self.tip.number)
        )
        return int(word[2:] or "0", 16)
