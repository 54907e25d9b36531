"""`fedmarket claim`: taking what closed tasks owe an account."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from marketplace.cli.options import account_options, open_session
from marketplace.cli.output import json_option, print_json, printable
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from marketplace.client.session import Session
    from marketplace.home.profile import Profile


@click.command()
@click.argument("numbers", metavar="[TASK]...", type=click.IntRange(1), nargs=-1)
@click.option("--to", metavar="ADDRESS", help="Where the tokens go, if not to this account.")
@account_options
@json_option
def claim(numbers: tuple[int, ...], to: str | None, profile: "Profile", as_json: bool) -> None:
    """Take your pay, fees, deposits and refunds from these tasks, or from all that you took part in.

    A task that is finished or overdue is settled first. It needs only the chain and your key.
    """
    from marketplace.ethereum.chain import NodeError
    from marketplace.home import keystore
    from marketplace.protocol.errors import MissingHistory, Refused
    from marketplace.reports.tasks import token_record
    from marketplace.reports.wording import money

    session = open_session(profile)
    market, claims, refusals = session.market, [], []
    to = keystore.address_of(to) if to else session.address
    session.catch_up()
    lost = [] if numbers else market.survey()
    for number in numbers or _enrolled(session):
        try:
            task = market.pass_deadline(market.task(number))
        except MissingHistory as error:
            refusals.append(str(error))
            continue
        try:
            task = session.close_and_confirm(task) if task.closable_since is not None else task
            if amount := session.claim(task, to):
                claims.append({"task": number, "amount": amount, "token": task.terms.token, "to": to})
                paid = money(amount, token_record(market.chain, task.terms.token))
                click.echo(printable(f"Task {number}: {paid} to {to}."), err=as_json)
        except (Refused, NodeError) as error:  # one token that blocks the account must not hold up the others
            refusals.append(f"task {number}: {error}")
        if session.address == task.terms.buyer and market.clock() > (market.kept_until(task) or float("inf")):
            with suppress(InputError):  # a buyer has no daemon to unpin its files, and a claim must not need IPFS
                session.task_files.release(task)
    if lost:
        click.echo(
            f"note: the node lacks the logs of {len(lost):,} of the market's tasks, up to task {lost[-1]}; "
            "if any is yours, use another --rpc, or `fedmarket records import`",
            err=True,
        )
    if as_json:
        print_json(claims)
    elif not claims and not refusals:
        click.echo("Nothing to claim; see `fedmarket earnings`.")
    if refusals:
        raise InputError(" | ".join(refusals))


def _enrolled(session: "Session") -> list[int]:
    """The tasks that the account published, joined or accepted, by the index or by the home's records.

    Tasks that only name it as a payee must be given by number: a stranger's could use a token that burns gas.
    """
    market, names = session.market, ("Published", "Joined", "Accepted")
    found = {event.args["task"] for name in names for event in market.index.events_by(session.address, name)}
    for number in set(market.reader.records.numbers()) - found:
        if any(
            log.event.name in names and log.account == session.address
            for log in market.reader.records.read(number).logs
        ):
            found.add(number)
    return sorted(found)
