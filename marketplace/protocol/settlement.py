"""All payout arithmetic: what `Settlement.sol` pays, worked out from a task's events.

Amounts are in the token's base units. Every division rounds down as the contract's does, and the buyer gets the rest.
"""

from typing import Any

from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import BASIS_POINTS, Proposal, Terms


def price(terms: Terms, baseline: int, best: int) -> int:
    """What the buyer pays for a model that scores `best`, provided that some seat has points.

    A gain under `least_gain` costs nothing, and the target costs the whole budget. In between, the price is

        budget * (guaranteed + (1 - guaranteed) * (best - baseline) / (target - baseline))
    """
    gain, span = best - baseline, terms.target - baseline
    if gain < terms.least_gain:
        return 0
    if gain >= span:
        return terms.budget
    return terms.budget * (terms.guaranteed * span + (BASIS_POINTS - terms.guaranteed) * gain) // (BASIS_POINTS * span)


def guaranteed_pay(task: Task) -> int:
    """The part of the budget that the sellers are sure of once the model reaches the least gain."""
    return task.budget * task.terms.guaranteed // BASIS_POINTS


def seat_pay(task: Task, proposal: Proposal) -> list[int]:
    """What each seat would earn if the task ended with this proposal: the price, split in proportion to points.

    Points listed after the last seat count in the total and pay nobody, so the buyer keeps their share.
    """
    points = proposal.seat_points
    if not (total := sum(points)):
        return [0] * len(task.seats)
    due = price(task.terms._replace(budget=task.budget), task.decisions[0].proposal.best, proposal.best)
    return [due * part // total for part in points[: len(task.seats)]]


def current_pay(task: Task) -> list[int]:
    """What each seat earns by the last decision. Stakes and compensation come on top."""
    return seat_pay(task, task.decisions[-1].proposal) if task.decisions else [0] * len(task.seats)


def earned(task: Task) -> int:
    """What the sellers together earn by the last decision."""
    return sum(current_pay(task))


def member_fee(task: Task) -> int:
    """What the rounds decided so far pay each member that accepted."""
    return task.terms.fee * task.rounds_decided // max(len(task.members), 1)


def committee_fees(task: Task) -> int:
    """What the rounds decided so far pay the whole committee."""
    return member_fee(task) * len(task.members)


def deposits(task: Task) -> dict[str, int]:
    """Everything that was paid into the task, by kind."""
    terms = task.terms
    return {
        "budget": task.budget,
        "fees": terms.fee * terms.rounds,
        "stakes": terms.stake * len(task.seats),
        "bonds": terms.bond * len(task.members),
    }


def amounts_due(task: Task) -> list[int]:
    """What a closed task owes each seat, each member of the committee and the buyer, in the order of its lines."""
    terms, posts = task.terms, task.round.posts
    lost_stakes, lost_bonds = _seats_that_lose_stakes(task), _members_that_lose_bonds(task)
    compensation = terms.bond * len(lost_bonds) // max(len(posts), 1)  # for each update that was never decided on
    sellers = [
        pay + (0 if seat in lost_stakes else terms.stake) + (compensation if seat in posts else 0)
        for seat, pay in enumerate(current_pay(task))
    ]
    members = [
        member_fee(task) + (0 if member in lost_bonds else terms.bond) if member in task.members else 0
        for member in terms.committee
    ]
    return [*sellers, *members, sum(deposits(task).values()) - sum(sellers) - sum(members)]


def flows(task: Task) -> list[dict[str, Any]]:
    """How much of each kind of deposit goes to the sellers, the committee and the buyer.

    A closed task's flows are read from its payout lines. Until then they are what the last decision would pay, and the
    rest stays in escrow.
    """
    paid_in, seats = deposits(task), len(task.seats)
    pay, fees = earned(task), committee_fees(task)
    paid_out = {"budget": {"sellers": pay}, "fees": {"committee": fees}, "stakes": {}, "bonds": {}}
    if task.lines:
        bonds = sum(line.amount for line in task.lines[seats:-1]) - fees
        posters = max(len(task.round.posts), 1)
        compensation = (paid_in["bonds"] - bonds) // posters * posters
        paid_out["bonds"] = {"sellers": compensation, "committee": bonds}
        paid_out["stakes"] = {"sellers": sum(line.amount for line in task.lines[:seats]) - pay - compensation}
    rest = "buyer" if task.lines else "escrow"
    return [
        {"source": source, "to": to, "tokens": tokens}
        for source, parts in paid_out.items()
        for to, tokens in (parts | {rest: paid_in[source] - sum(parts.values())}).items()
        if tokens
    ]


def _ended_overdue(task: Task) -> bool:
    """Whether a closed task had opened, and then ended before both its last round and its target."""
    if not task.decisions:
        return False
    terms, baseline, best = task.terms, task.decisions[0].proposal.best, task.decisions[-1].proposal.best
    reached_target = best >= terms.target and best - baseline >= terms.least_gain
    return task.rounds_decided != terms.rounds and not reached_target


def _seats_that_lose_stakes(task: Task) -> set[int]:
    """The seats that were drawn in a round that has closed, and posted in none."""
    closed = task.rounds[1:] if _ended_overdue(task) else task.rounds[1:-1]
    drawn = {seat for played in closed for seat in task.drawn(played.number)}
    return drawn - {seat for played in closed for seat in played.posts}


def _members_that_lose_bonds(task: Task) -> set[str]:
    """The members that did not vote in a round that had updates and ran out of time."""
    return set(task.members) - task.round.voters if _ended_overdue(task) and task.round.posts else set()
