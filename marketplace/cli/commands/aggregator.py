"""`fedmarket aggregator`: serving in committees."""

from decimal import Decimal
from typing import TYPE_CHECKING

import click

from marketplace.cli.options import (
    Amount,
    account_options,
    device_option,
    network_options,
    open_session,
    open_task_files,
)
from marketplace.cli.output import json_option, print_json, print_table
from marketplace.cli.serving import Monitoring, monitoring_options, serve, share_cores

if TYPE_CHECKING:
    from marketplace.home.profile import Profile


@click.group()
def aggregator() -> None:
    """Check, average and value sellers' updates for a fee."""


@aggregator.command()
@account_options
@json_option
def register(profile: "Profile", as_json: bool) -> None:
    """Announce your encryption key, so that buyers can name you. Repeating this sends nothing."""
    session = open_session(profile)
    new = session.register()
    if as_json:
        print_json({"address": session.address, "key": session.key.hex(), "new": new})
    else:
        click.echo(f"{session.address} is {'now' if new else 'already'} registered.")


@aggregator.command("list")
@network_options
@json_option
def list_(profile: "Profile", as_json: bool) -> None:
    """List the registered aggregators. Anyone can register: name only those that you know."""
    from marketplace.home import keystore

    index, names = open_task_files(profile).market.index, keystore.names()
    rows = [
        {"address": address, "name": names.get(address), "tasks": len(index.events_by(address, "Accepted"))}
        for address in dict.fromkeys(event.args["aggregator"] for event in index.registrations())
    ]
    if as_json or rows:
        (print_json if as_json else print_table)(rows)
    else:
        click.echo("No aggregators yet. Each runs `fedmarket aggregator register`.")


@aggregator.command()
@click.option("--trust", multiple=True, metavar="ADDRESS", help="A buyer to work for, or anyone. Repeatable.")
@click.option("--least-fee", type=Amount(), default="0", help="Whole tokens that a round must pay you.")
@click.option("--max-bond", type=Amount(), help="The largest bond to lock, in whole tokens; 0 if you trust anyone.")
@click.option("--pay-to", metavar="ADDRESS", help="Where fees and bonds go, if not to this account.")
@device_option
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Spread valuation over this Dask cluster. It sees the updates and validation rows.",
)
@monitoring_options
@account_options
def run(
    trust: tuple[str, ...],
    least_fee: Decimal,
    max_bond: Decimal | None,
    pay_to: str | None,
    device: str,
    scheduler: str | None,
    monitoring: Monitoring,
    profile: "Profile",
) -> None:
    """Accept the tasks that name you, decide their rounds, settle them, and claim the fees.

    It registers first if need be. On a devnet, the devnet's own accounts are trusted by default.
    """
    from marketplace.roles.trust import Trust

    share_cores(profile)
    session = open_session(profile)
    buyers = Trust(trust, session.market.chain, "buyer")
    if buyers.anyone and max_bond is None:  # a stranger could set any bond, and a deadline that nobody can meet
        max_bond = Decimal(0)
    session.register()

    from marketplace.roles.aggregator.daemon import Aggregator, Conditions
    from trainer.base.devices import resolve

    conditions = Conditions(buyers, least_fee, max_bond)
    serve(Aggregator(session, conditions, pay_to=pay_to, device=str(resolve(device)), scheduler=scheduler), monitoring)
