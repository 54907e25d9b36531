"""Where each token of a task came from and where it goes, in base units."""

from typing import Any

from marketplace.protocol.task_state import Task
from marketplace.reports.tasks import earned


def fee_each(task: Task) -> int:
    """What the rounds decided so far pay each member that accepted."""
    return task.terms.fee * max(len(task.decisions) - 1, 0) // max(len(task.members), 1)


def flows(task: Task) -> list[dict[str, Any]]:
    """From the budget, fees, stakes and bonds to the sellers, the committee and the buyer.

    Until the task closes, these are what the last decision would pay, and the rest stays in escrow.
    """
    terms, seats, members = task.terms, len(task.seats), len(task.members)
    pools = {
        "budget": task.budget,
        "fees": terms.fee * terms.rounds,
        "stakes": terms.stake * seats,
        "bonds": terms.bond * members,
    }
    pay, fees = earned(task), fee_each(task) * members
    paid = {"budget": {"sellers": pay}, "fees": {"committee": fees}, "stakes": {}, "bonds": {}}
    if task.lines:
        bonds = sum(line.amount for line in task.lines[seats:-1]) - fees
        posters = max(len(task.round.posts), 1)
        compensation = (pools["bonds"] - bonds) // posters * posters
        paid["bonds"] = {"sellers": compensation, "committee": bonds}
        paid["stakes"] = {"sellers": sum(line.amount for line in task.lines[:seats]) - pay - compensation}
    rest = "buyer" if task.lines else "escrow"
    return [
        {"source": source, "to": to, "tokens": tokens}
        for source, parts in paid.items()
        for to, tokens in (parts | {rest: pools[source] - sum(parts.values())}).items()
        if tokens
    ]
