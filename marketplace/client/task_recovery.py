"""Finding the logs of one task that the index lacks, without reading the rest of the market's history."""

from collections.abc import Sequence
from contextlib import suppress

from marketplace.client.logs import Log, LogSource, merged
from marketplace.client.task_check import NONSENSE, TaskCheck
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase


def recover(source: LogSource, check: TaskCheck, known: Sequence[Log], first_block: int) -> list[Log]:
    """Add to `known` until the logs pass the check, reading only the task's own, and return the best that was found.

    A known task is read on from its last known log, and if that is not enough again from its first. An unknown one is
    read back from its last decision to its publication, and then on from there.
    """
    tip, logs = check.tip.number, list(known)
    if _published(logs):
        starts = [last_before_votes(task) if (task := check.whole(logs)) else logs[-1].block, logs[0].block]
    else:
        _, decided_in = source.chain.call(source.market("decisionOf", check.number), tip)
        anchor = min(source.chain.height_of(decided_in + 1), tip) if decided_in else tip
        for _, page in source.pages(first_block, anchor, about=check.number, backwards=True):
            if _published(logs := merged(logs, page)):
                break
        else:
            return logs
        starts = [anchor, logs[0].block]
    for start in starts:
        fresh: list[Log] = []
        task = check.whole(logs)
        if task and not is_voting(task):
            return logs
        for end, page in source.pages(start, tip, about=check.number):
            if page:
                fresh, logs = fresh + page, merged(logs, page)
                task = check.whole(logs)
            if task and not (is_voting(task) and end.timestamp <= task.progress.closes_at + task.terms.decide_time):
                break
        if task:
            return logs
    return fresh if check.whole(fresh) else logs  # `known` may hold a log that a reorganisation has undone


def is_voting(task: Task) -> bool:
    """Whether the task may have votes that have decided nothing, of which the contract's state gives no sign."""
    return task.phase in (Phase.DECIDING, Phase.OVERDUE)


def last_before_votes(task: Task) -> int:
    """The block of the task's last event other than a vote."""
    return next(event.block for event in reversed(task.events) if event.name not in ("Proposed", "Endorsed"))


def _published(logs: Sequence[Log]) -> bool:
    with suppress(*NONSENSE):
        return logs[0].event.name == "Published"
    return False
