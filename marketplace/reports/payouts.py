"""Who gets what: by task, and by account. Amounts come from the chain alone, in base units."""

import json
from collections import Counter, defaultdict
from typing import Any

from marketplace.client.market import Market
from marketplace.client.session import unclaimed_lines
from marketplace.client.task_files import TaskFiles
from marketplace.protocol import settlement
from marketplace.protocol.task_state import Task
from marketplace.reports.tasks import token_record, verdict_of

AMOUNTS = ("earned", "spent", "claimable", "claimed")
COUNTS = ("drawn", "delivered", "decisions", "votes", "faulty")


def payouts(task_files: TaskFiles, task: Task) -> dict[str, Any]:
    """Who gets what from a task. Until it is settled, a seller's `tokens` are what the last decision would pay."""
    seats, last = len(task.seats), task.decisions[-1].proposal if task.decisions else None
    pay, points = settlement.current_pay(task), last.seat_points if last and last.points else [0] * seats
    verdict = verdict_of(task_files, task, task.rounds[-2]) if last else None
    statements, total = verdict.statements if verdict else {}, sum(points)
    shares = [part / total if total else 0.0 for part in points]
    sellers = [
        {
            "seat": index,
            "address": seat.seller,
            "value": statements[index].value if index in statements else None,
            "stderr": statements[index].stderr if index in statements else None,
            "share": shares[index],
            "share_stderr": statements[index].share_stderr if index in statements else None,
            "tokens": pay[index],
            "claimed": bool(task.lines) and task.lines[index].claimed_to is not None,
            "reasons": list(statements[index].reasons) if index in statements else [],
            "explanation": statements[index].explanation if index in statements else "",
        }
        for index, seat in enumerate(task.seats)
    ]
    return {
        "task": task.id,
        "state": task.state,
        "token": token_record(task_files.market.chain, task.terms.token),
        "budget": task.budget,
        "earned": settlement.earned(task),
        "refund": task.lines[-1].amount if task.lines else None,  # with unspent fees, and stakes that were lost
        "sellers": sellers,
        "committee": [{"address": line.payee, "tokens": line.amount} for line in task.lines[seats:-1]],
        "flows": settlement.flows(task),
    }


def earnings(market: Market, account: str) -> list[dict[str, Any]]:
    """What an account has earned, spent and claimed: one record for each task that it has a part in."""
    now = tip.timestamp if (tip := market.index.tip) else 0
    market.survey()
    market.reader.recheck(sorted(set(market.index.unclosed()).intersection(market.index.tasks_of(account))))
    found = (_cached_earning(market, number, account, now) for number in market.index.tasks_of(account))
    records = [record for record in found if record]
    tokens = {address: token_record(market.chain, address) for address in {record["token"] for record in records}}
    return [record | {"token": tokens[record["token"]]} for record in records]


def history(market: Market, account: str) -> dict[str, Any]:
    """An account's tasks, newest first, with its amounts totalled by token and its conduct by role."""
    records = earnings(market, account)[::-1]
    amounts: dict[str, Counter[str]] = defaultdict(Counter)
    roles: dict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        amounts[record["token"]["address"]].update({name: record[name] for name in AMOUNTS} | {"tasks": 1})
        roles[record["role"]].update({name: record[name] for name in COUNTS} | {"tasks": 1, record["state"]: 1})
    tokens = {record["token"]["address"]: record["token"] for record in records}
    return {
        "address": account,
        "registered": bool(market.index.events_by(account, "Registered")),
        "totals": [{"token": tokens[address], **total} for address, total in amounts.items()],
        "roles": dict(roles),
        "tasks": records,
    }


def _cached_earning(market: Market, number: int, account: str, now: int) -> dict[str, Any] | None:
    """An account's record for one task, cached until the task has another event or its deadline passes."""
    name, revision = f"earning/3/{account}/{number}", market.index.revision(number)
    made_at, until, record = json.loads(market.index.recall(name) or "[null, null, null]")
    if made_at != revision or (until is not None and now >= until):
        if (task := next(market.readable([number]), None)) is None:
            return None
        record = _earning(market, task, account)
        market.index.remember(name, json.dumps([revision, task.progress.deadline(task.now), record]).encode())
    return record


def _earning(market: Market, task: Task, account: str) -> dict[str, Any]:
    seats = [index for index, seat in enumerate(task.seats) if account in (seat.seller, seat.payee)]
    record = {
        "task": task.id,
        "role": "seller" if seats else "aggregator" if account in task.members else "buyer",
        "state": task.state,
        "token": task.terms.token,
        "earned": 0,
        "claimable": sum(line.amount for line in unclaimed_lines(task, account)),
        "claimed": sum(line.amount for line in task.lines if line.payee == account and line.claimed_to),
        "spent": settlement.earned(task) + settlement.committee_fees(task) if account == task.terms.buyer else 0,
        "share": None,
        "paid_to": None,
        **dict.fromkeys(COUNTS, 0),
    }
    if seats:
        return record | _as_seller(task, account, set(seats))
    return record | _as_member(task, account) if account in task.members else record


def _as_seller(task: Task, account: str, seats: set[int]) -> dict[str, Any]:
    """A seller's pay and attendance. The current round counts as drawn only once its update is posted."""
    elsewhere = {"paid_to": next((task.seats[s].payee for s in seats if task.seats[s].payee != account), None)}
    if not task.decisions:
        return elsewhere
    pay, points = settlement.current_pay(task), task.decisions[-1].proposal.seat_points
    delivered = sum(len(seats & played.posts.keys()) for played in task.rounds)
    drawn = sum(len(seats.intersection(task.drawn(played.number))) for played in task.rounds[:-1])
    return elsewhere | {
        "earned": sum(pay[seat] for seat in seats),
        "share": sum(points[seat] for seat in seats) / sum(points) if any(points) else None,
        "drawn": drawn + len(seats & task.round.posts.keys()),
        "delivered": delivered,
    }


def _as_member(task: Task, member: str) -> dict[str, Any]:
    decided = task.rounds[:-1]
    return {
        "earned": settlement.member_fee(task),
        "decisions": len(decided),
        "votes": sum(member in played.voters for played in decided),
        "faulty": sum(member in played.faulty for played in decided),
    }
