"""Which tasks are in which state, without reading again those that have not changed."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from marketplace.client.market import Market
from marketplace.protocol.terms import STATES, Progress

CLOSING_EVENTS = {"settled": "Settled", "cancelled": "Cancelled"}
STORED = "state_counts/2"


class StateCounts(NamedTuple):
    """The market's task numbers, grouped by state."""

    tasks: Mapping[str, list[int]]  # by state, in rising order
    next_due: int | None  # the task whose deadline comes first


def state_counts(market: Market, now: int) -> StateCounts:
    """Group all tasks by their state at the chain's time `now`."""
    index, deadlines = market.index, {}
    tasks = {state: index.tasks_with(CLOSING_EVENTS[state]) if state in CLOSING_EVENTS else [] for state in STATES}
    for number, progress in _unclosed(market).items():
        tasks.get(progress.phase(now).name.lower(), []).append(number)  # one that closed meanwhile shows next time
        if deadline := progress.deadline(now):
            deadlines[number] = deadline
    return StateCounts(tasks, min(deadlines, key=deadlines.__getitem__, default=None))


def _unclosed(market: Market) -> dict[int, Progress]:
    """The progress of each task that is not closed, read again only if the task has changed.

    A cached row holds a task's number, its revision, and the fields of Progress but the last, its history.
    """
    index = market.index
    revision, (counted_at, rows) = index.last_revision(), json.loads(index.recall(STORED) or "[null, []]")
    if counted_at != revision:
        known = {(row[0], row[1]): row for row in rows}
        revisions = [(number, index.revision(number)) for number in index.unclosed()]
        changed = {task.id: task for task in market.readable(key[0] for key in revisions if key not in known)}
        readable = (key for key in revisions if key in known or key[0] in changed)
        rows = [known.get(key) or [*key, *changed[key[0]].progress[:-1]] for key in readable]
        index.remember(STORED, json.dumps([revision, rows]).encode())
    return {row[0]: Progress._make([*row[2:], b""]) for row in rows}
