"""Who gets what: by task, and by account. Amounts come from the chain alone, in base units."""

from typing import Any

from marketplace.library import Library
from marketplace.market import Market
from marketplace.party import owed
from marketplace.reports.tasks import earned, verdict_of
from marketplace.task import Task


def payouts(library: Library, task: Task) -> dict[str, Any]:
    """Until the task is settled, each seller's `tokens` are what the last decision would pay."""
    seats, last = len(task.seats), task.decisions[-1].proposal if task.decisions else None
    pay, points = (task.pay(last), last.seat_points) if last and last.points else ([0] * seats, [0] * seats)
    verdict = verdict_of(library, task, task.rounds[-2]) if last else None
    statements, total = verdict.statements if verdict else {}, sum(points)
    sellers = [
        {
            "seat": index,
            "address": seat.seller,
            "value": statements[index].value if index in statements else None,
            "stderr": statements[index].stderr if index in statements else None,
            "share": points[index] / total if total else 0.0,
            "tokens": pay[index],
            "claimed": bool(task.lines) and task.lines[index].claimed_to is not None,
            "reasons": list(statements[index].reasons) if index in statements else [],
        }
        for index, seat in enumerate(task.seats)
    ]
    return {
        "task": task.id,
        "state": task.state,
        "token": library.market.token(task)._asdict(),
        "budget": task.budget,
        "earned": earned(task),
        "refund": task.lines[-1].amount if task.lines else None,  # with unspent fees, and stakes that were lost
        "sellers": sellers,
        "committee": [{"address": line.payee, "tokens": line.amount} for line in task.lines[seats:-1]],
    }


def earnings(market: Market, account: str) -> list[dict[str, Any]]:
    """One record for each task that the account has a part in."""
    return [_earning(market, market.task(number), account) for number in market.index.tasks_of(account)]


def _earning(market: Market, task: Task, account: str) -> dict[str, Any]:
    seats = [index for index, seat in enumerate(task.seats) if account in (seat.seller, seat.payee)]
    if seats:
        role, pay = "seller", task.pay(task.decisions[-1].proposal) if task.decisions else []
        gained = sum(pay[index] for index in seats) if pay else 0
    elif account in task.members:
        role, gained = "aggregator", task.terms.fee * max(len(task.decisions) - 1, 0) // len(task.members)
    else:
        role, gained = "buyer", 0
    return {
        "task": task.id,
        "role": role,
        "state": task.state,
        "token": market.token(task)._asdict(),
        "earned": gained,
        "claimable": sum(line.amount for line in owed(task, account)),
        "claimed": sum(line.amount for line in task.lines if line.payee == account and line.claimed_to),
    }
