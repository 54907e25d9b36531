"""`fedmarket task`: writing, publishing, following and ending tasks."""

import time
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from marketplace.cli.options import (
    Amount,
    account_options,
    network_options,
    open_session,
    open_task_files,
    task_argument,
)
from marketplace.cli.output import json_option, print_fields, print_json, print_notes, print_table, printable
from marketplace.cli.reading import reading_options
from marketplace.protocol.terms import MAX_SELLERS, STATES, Phase
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from marketplace.client.session import Session
    from marketplace.home.profile import Profile
    from marketplace.protocol.task_state import Task

ETHER_LINE = "today {buyer:.2g} for you, {each_seller:.2g} a seller, {total:.2g} in all ({l1_fees:.2g} of it L1 fees)"
file_argument = click.argument("path", metavar="FILE", type=Path)
force_option = click.option("--force", is_flag=True, help="Replace the file if it exists.")


@click.group()
def task() -> None:
    """Write, publish, follow and end tasks."""


@task.command()
@click.option("--data", type=Path, required=True, metavar="FILE", help="Your validation data.")
@click.option("--target", metavar="COLUMN", help="The column of a table to predict.")
@click.option("--horizon", type=click.IntRange(0), help="Forecast this many steps ahead; 0 for no forecast.")
@click.option("--model", metavar="MODEL", help="linear, mlp, cnn, or your own as FILE.py:FUNCTION.")
@click.option("--weights", type=Path, metavar="FILE", help="Starting weights.")
@click.option("--freeze", "frozen", multiple=True, metavar="LAYER", help="A layer that is not trained. Repeatable.")
@click.option("--budget", type=Amount(), help="In whole tokens; 1000 if not set.")
@click.option("--rounds", type=int, help="The most rounds; 10 if not set.")
@click.option("--sellers", "max_sellers", type=click.IntRange(3, MAX_SELLERS), help="The most sellers; 5 if not set.")
@click.option("--committee", multiple=True, metavar="ADDRESS", help="An aggregator. Repeatable.")
@click.option("--out", type=Path, default="task.toml", metavar="FILE", help="The task file to write.")
@force_option
@reading_options
@json_option
def init(
    data: Path, out: Path, force: bool, as_json: bool, budget: Decimal | None, rounds: int | None, **options: Any
) -> None:
    """Write a commented task file from your validation data."""
    from marketplace.devnet.network import MARKET_DEFAULTS
    from marketplace.home import profile
    from marketplace.roles.buyer.drafting import task_text
    from trainer.workflows.draft import draft

    _refuse_existing(out, force)
    choices = {"budget": budget, "rounds": rounds} | {name: options.pop(name) for name in ("max_sellers", "committee")}
    choices = {name: value for name, value in choices.items() if value not in (None, ())}
    drafted, devnet = draft(out, data, **options), profile.load().devnet
    text = task_text(drafted, (MARKET_DEFAULTS if devnet else {}) | choices)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8")
    result = {"file": str(out)} | {
        name: getattr(drafted, name) for name in ("metric", "baseline", "least_gain", "target")
    }
    (print_json if as_json else print_fields)(result)
    print_notes([*drafted.notes, *(() if devnet or "committee" in choices else ["name a committee under [market]"])])


@task.command()
@file_argument
@click.option("--rows", type=click.IntRange(1), help="A typical seller's rows; as many as you validate on if not set.")
@network_options
@json_option
def quote(path: Path, rows: int | None, profile: "Profile", as_json: bool) -> None:
    """Show the baseline, each score's price, fees, gas, uploads and time. Nothing is sent."""
    from marketplace.ethereum.tokens import Token
    from marketplace.protocol.terms import ZERO_ADDRESS
    from marketplace.reports.wording import amount, money
    from marketplace.roles.buyer import quote as quoting
    from marketplace.roles.buyer.publishing import Publication, terms_of, token_of

    file = Publication.read(path)
    market = open_task_files(profile).market if profile.rpc else None
    token = token_of(market, file.offer) if market else Token(ZERO_ADDRESS, "tokens", 18)
    terms, units = terms_of(file.offer, file.state, ZERO_ADDRESS, token, file.offer.committee), token._asdict()
    result = quoting.quote(file, terms, rows or max(len(file.bundle.validation), file.bundle.spec.min_samples))
    print_notes(result["notes"])
    ether = quoting.ether_of(terms, market.chain) if market else None
    if as_json:
        return print_json(result | {"token": units, "ether": ether})
    print_table([{result["metric"]: row["score"], "price": amount(row["price"], units)} for row in result["prices"]])
    source = file.state.scorer.baseline_source
    gas, sizes, seconds = result["gas"], result["upload_bytes"], result["seconds"]
    click.echo()
    return print_fields(
        {
            "baseline": f"{result['baseline']:.4f} from {source}, with noise of up to {result['noise']:.2g}",
            "escrow": f"{money(result['escrow'], units)}, of which {amount(result['fees'], units):,f} are fees",
            "gas": f"about {gas['buyer']:,} for you, {gas['each_seller']:,} for each seller, {gas['total']:,} in all",
            **({"ether": ETHER_LINE.format(**ether)} if ether else {}),
            "upload": f"{sizes['buyer'] / 1e6:.2f} MB for you, {sizes['seller_round'] / 1e6:.2f} MB a seller a round",
            "training": f"about {seconds['training_round']:.2g} s a round for {result['rows']:,} rows on this machine",
            "deadlines": f"the task ends within {seconds['at_most'] / 3600:,.1f} hours",
        }
    )


@task.command()
@file_argument
@click.option("--copy", type=click.IntRange(1, 10**9), default=1, help="A new number publishes the same file again.")
@account_options
@json_option
def publish(path: Path, copy: int, profile: "Profile", as_json: bool) -> None:
    """Escrow the budget and the fees, and offer the task. Repeating this moves no money."""
    from marketplace.roles.buyer import publishing

    session = open_session(profile)
    session.task_files.storage.version()
    file = publishing.Publication.read(path)
    number, new = publishing.publish(session, file, copy=copy)
    print_notes(file.notes)
    published = session.market.task(number)
    if as_json:
        print_json({"task": number, "new": new, "escrow": published.terms.escrow})
    elif new:
        escrow = session.market.token(published).text(published.terms.escrow)
        click.echo(
            printable(f"Published task {number}, with {escrow} in escrow. Follow it: fedmarket task watch {number}")
        )
    else:
        click.echo(f"This file is already task {number} ({published.state}); pass --copy {copy + 1} for another.")


@task.command("list")
@click.option("--state", type=click.Choice(STATES), help="Only tasks in this state.")
@click.option("--limit", type=click.IntRange(1), default=20, help="The most tasks to show.")
@click.option("--before", type=click.IntRange(1), metavar="TASK", help="Start below this task.")
@network_options
@json_option
def list_(profile: "Profile", as_json: bool, **choice: Any) -> None:
    """List tasks, the newest first."""
    from marketplace.reports.tasks import listing
    from marketplace.reports.wording import money

    tasks = listing(open_task_files(profile), **choice)
    if as_json:
        return print_json(tasks)
    print_table(
        [
            {"task": each["id"], "title": each["title"] and each["title"][:40], "state": each["state"]}
            | {"round": f"{each['rounds_decided']}/{each['rounds']}", "budget": money(each["budget"], each["token"])}
            | {name: each[name] for name in ("seats_left", "score", "wants")}
            for each in tasks
        ]
    )
    if len(tasks) == choice["limit"] and tasks[-1]["id"] > 1:
        click.echo(f"For older tasks, pass --before {tasks[-1]['id']}.", err=True)
    return None if tasks else click.echo("No tasks. Publish one with `fedmarket task publish`.")


@task.command()
@task_argument
@network_options
@json_option
def show(number: int, profile: "Profile", as_json: bool) -> None:
    """Show a task's terms, what it waits for, and each round."""
    from marketplace.cli.display import print_task
    from marketplace.reports.tasks import detail

    task_files = open_task_files(profile)
    record = detail(task_files, task_files.market.pass_deadline(task_files.market.task(number)))
    (print_json if as_json else print_task)(record)


@task.command()
@task_argument
@click.option("--timeout", type=click.FloatRange(0), default=float("inf"), help="Fail after this many seconds.")
@network_options
@json_option
def watch(number: int, timeout: float, profile: "Profile", as_json: bool) -> None:
    """Print each round as it is decided, until the task is settled or cancelled."""
    from marketplace.reports.progress import follow
    from marketplace.reports.tasks import detail

    task_files, until = open_task_files(profile), time.monotonic() + timeout
    for current in follow(task_files, number, err=as_json):
        if current.phase != Phase.CLOSED and time.monotonic() > until:
            raise InputError(f"task {number} is still {current.state} after {timeout:g} s; see `fedmarket task show`")
    if as_json:
        print_json(detail(task_files, current))


@task.command("top-up")
@task_argument
@click.argument("total", type=Amount())
@account_options
@json_option
def top_up(number: int, total: Decimal, profile: "Profile", as_json: bool) -> None:
    """Raise a task's budget to TOTAL whole tokens. Repeating this moves no money."""
    from marketplace.client.session import top_up_call

    session, found = _open(profile, number)
    token = session.market.token(found)
    budget = token.units(total, "the total")
    if session.address != found.terms.buyer:
        raise InputError(f"only its buyer, {found.terms.buyer}, may top up task {number}; pass that --account")
    if budget < found.budget:
        raise InputError(f"the budget is already {token.text(found.budget)}; give the new total, not the increase")
    if budget > found.budget:
        if found.phase not in (Phase.ENROLLING, Phase.TRAINING, Phase.DECIDING):
            raise InputError(f"task {number} is {found.state}, so its budget is final; publish another")
        session.send(top_up_call(session.market, found, budget))
    _say(as_json, {"task": number, "budget": budget}, f"The budget of task {number} is {token.text(budget)}.")


@task.command()
@task_argument
@account_options
@json_option
def cancel(number: int, profile: "Profile", as_json: bool) -> None:
    """End a task that has not opened, and take back what you put in."""

    def obstacle(found: "Task") -> str | None:
        return "has opened, so it can only be settled; see `fedmarket task watch`" if found.decisions else None

    _close(profile, number, as_json, obstacle)


@task.command()
@task_argument
@account_options
@json_option
def settle(number: int, profile: "Profile", as_json: bool) -> None:
    """End a task that is finished or overdue, and claim your part of it. Anyone may."""
    from marketplace.reports.tasks import waiting_for

    def obstacle(found: "Task") -> str | None:
        early = found.phase != Phase.CLOSED and found.closable_since is None
        return f"is waiting for {waiting_for(found)}; see `fedmarket task watch`" if early else None

    _close(profile, number, as_json, obstacle)


@task.command()
@task_argument
@click.option("--out", type=Path, default="model.safetensors", metavar="FILE", help="The model file to write.")
@click.option("--onnx", type=Path, metavar="FILE", help="Also export the model here as ONNX.")
@force_option
@account_options
@json_option
def fetch(number: int, out: Path, onnx: Path | None, force: bool, profile: "Profile", as_json: bool) -> None:
    """Write a task's best model as safetensors, with its recipe for `fedmarket predict`."""
    from marketplace.cli.display import moment
    from marketplace.home.atomic_files import write_private
    from marketplace.reports.tasks import best_score
    from marketplace.roles.buyer import delivery

    session, found = _open(profile, number)
    model = delivery.fetch(session, found)
    files = {out: model.dumps()}
    if onnx:
        from trainer.models.export import to_onnx

        if onnx.resolve() == out.resolve():
            raise InputError("--onnx and --out name the same file; change one")
        files[onnx] = to_onnx(model.spec.graph, model.weights)
    for path, content in files.items():
        _refuse_existing(path, force or (path.is_file() and path.read_bytes() == content))
    for path, content in files.items():
        write_private(path, content)
    score = best_score(session.task_files, found, found.rounds[len(found.decisions) - 1])
    until, expired = session.market.kept_until(found), session.task_files.expired(found)
    kept = f" The task's files {'expired on' if expired else 'are kept until'} {moment(until)}." if until else ""
    result = {"task": number, "model": str(out), "onnx": onnx and str(onnx), "score": score, "files_kept_until": until}
    _say(as_json, result, f"Wrote {' and '.join(map(str, files))}: {model.spec.metric} {score:.4f}.{kept}")


def _open(profile: "Profile", number: int) -> tuple["Session", "Task"]:
    session = open_session(profile)
    session.catch_up()
    return session, session.market.pass_deadline(session.market.task(number))


def _close(profile: "Profile", number: int, as_json: bool, obstacle: Callable[["Task"], str | None]) -> None:
    """Close a task and claim the account's part, unless `obstacle` gives a reason why it cannot be closed."""
    session, found = _open(profile, number)
    if reason := obstacle(found):
        raise InputError(f"task {number} {reason}")
    closed = session.close_and_confirm(found)
    claimed = session.claim(closed)
    part = f" {session.account.name} claimed {session.market.token(closed).text(claimed)}." if claimed else ""
    _say(
        as_json, {"task": number, "state": closed.state, "claimed": claimed}, f"Task {number} is {closed.state}.{part}"
    )


def _refuse_existing(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise InputError(f"{path} exists; name another file, or pass --force to replace it")


def _say(as_json: bool, result: dict[str, Any], sentence: str) -> None:
    print_json(result) if as_json else click.echo(printable(sentence))
