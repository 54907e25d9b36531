"""The dashboard's addresses, and what each shows."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from flask import Blueprint, abort, current_app, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from marketplace.client.session import unclaimed_lines
from marketplace.dashboard import actions
from marketplace.dashboard.monitor import Monitor
from marketplace.dashboard.rendering import page_of, render
from marketplace.protocol import addresses
from marketplace.protocol.errors import Unavailable
from marketplace.protocol.task_state import Task
from marketplace.reports import payouts, tasks
from trainer.base.errors import InputError

GROUPS = {
    "enrolling": ("enrolling",),
    "running": ("training", "deciding"),
    "to close": ("finished", "overdue", "failed"),
    "settled": ("settled",),
    "cancelled": ("cancelled",),
}

pages = Blueprint("pages", __name__)


@pages.get("/")
def market() -> str:
    """The list of tasks, newest first, or of those in one group of states."""
    monitor, group = _refreshed(), request.args.get("state")
    if group is not None and group not in GROUPS:
        abort(404, f"Tasks are {', '.join(GROUPS)}.")
    state_counts, total = monitor.state_counts(), len(published := monitor.market.index.publications())
    grouped = state_counts and {
        name: [n for state in states for n in state_counts.tasks[state]] for name, states in GROUPS.items()
    }
    numbers = list(published)[::-1] if group is None else sorted(grouped[group], reverse=True) if grouped else None
    page = None if numbers is None else page_of(numbers, _page_number("page"))
    return _page(
        "market.html",
        group=group,
        counts={name: len(grouped[name]) if grouped else None for name in GROUPS},
        total=total,
        page=page,
        tasks=tasks.summaries(monitor.task_files, monitor.market.readable(page.rows)) if page else [],
    )


@pages.get("/task/<int:number>")
def task(number: int) -> str:
    """One task: its rounds, payouts and gas, and what the wallet may do to it."""
    monitor, wallet = _refreshed(), _wallet()
    if not 0 < number <= monitor.market.index.count():
        abort(404, f"This market has no task {number}. This page will show it as soon as it is published.")
    found = monitor.task(number)
    detail = tasks.detail(monitor.task_files, found)
    return _page(
        "task.html",
        task=detail,
        payouts=payouts.payouts(monitor.task_files, found),
        gas=_with_problem(monitor.gas, found),
        hierarchy=_with_problem(monitor.hierarchy, found) if detail["higas"] else None,
        actions=actions.offered(found, wallet),
        owed=sum(line.amount for line in unclaimed_lines(found, wallet)) if wallet else None,
    )


@pages.get("/account/<text>")
def account(text: str) -> str:
    """One account's totals and tasks. Those with money to claim come first."""
    try:
        address = addresses.checked(text)
    except ValueError as error:
        abort(404, f"That is not an account's address: {error}.")
    monitor = _refreshed()
    history = monitor.history(address)
    records = sorted(history["tasks"], key=lambda record: not record["claimable"]) if history else []
    page = page_of(records, _page_number("page"))
    shown = tasks.summaries(monitor.task_files, (monitor.market.task(record["task"]) for record in page.rows))
    return _page("account.html", address=address, history=history, page=page, tasks=shown)


@pages.get("/find")
def find() -> ResponseReturnValue:
    """Redirect a search to a task by its number, or to an account by its address or name."""
    text = request.args.get("q", "").strip().removeprefix("#")
    if text.isascii() and text.isdecimal() and len(text) < 19:
        return redirect(f"/task/{text}")
    address = next((address for address, name in _names().items() if name == text), text)
    if not addresses.PATTERN.fullmatch(address):
        abort(404, "Search for a task's number, an address, or the name of one of your accounts.")
    return redirect(f"/account/{address}")


@pages.post("/transactions")
def transactions() -> ResponseReturnValue:
    """Answer a button with the unsigned transactions for the browser's wallet to send."""
    if not request.is_json:  # another site's page can post JSON only with this server's consent, which it never gives
        abort(415, "Send JSON.")
    asked = actions.ActionRequest.parse(request.get_data(), "the request")
    return {"transactions": actions.transactions(_monitor().market, asked)}


@pages.app_errorhandler(HTTPException)
@pages.app_errorhandler(InputError)
def problem(error: HTTPException | InputError) -> ResponseReturnValue:
    """Show an error as a page, or as JSON in answer to a POST."""
    if isinstance(error, HTTPException):
        status, text = error.code or 500, error.description
    else:
        status, text = 503 if isinstance(error, Unavailable) else 400, str(error)
    if request.method == "POST" or (request.url_rule is None and status == 400):  # a foreign Host is told nothing
        return {"error": text}, status
    return _page("problem.html", status=status, text=text), status


def _page(template: str, **context: Any) -> str:
    monitor = _monitor()
    return render(
        template,
        _names(),
        live=True,
        chain=monitor.market.chain.id,
        market=monitor.market.address,
        block=monitor.block.number,
        now=monitor.market.clock(),
        outage=monitor.outage,
        wallet=_wallet(),
        page_number=_page_number,
        page_link=lambda name, number: "?" + urlencode(request.args.to_dict() | {name: number}),
        **context,
    )


def _with_problem(read: Callable[[Task], Any], task: Task) -> tuple[Any, str | None]:
    """Return `read(task)` and None, or None and the error, so that one failing card does not fail the page."""
    try:
        return read(task), None
    except Unavailable as error:
        return None, str(error)


def _page_number(name: str) -> int:
    return request.args.get(name, 1, type=int)


def _wallet() -> str | None:
    """The account that the browser's wallet shows. It proves nothing, and only chooses which buttons appear."""
    with suppress(ValueError):
        return addresses.checked(request.headers.get("X-Wallet", ""))
    return None


def _refreshed() -> Monitor:
    _monitor().refresh()
    return _monitor()


def _monitor() -> Monitor:
    return current_app.config["MONITOR"]


def _names() -> Mapping[str, str]:
    return current_app.config["NAMES"]
