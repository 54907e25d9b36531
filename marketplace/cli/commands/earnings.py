"""`fedmarket earnings`: what an account has earned in each task."""

from typing import TYPE_CHECKING

import click

from marketplace.cli.options import account_options, open_task_files
from marketplace.cli.output import json_option, print_json, print_table

if TYPE_CHECKING:
    from marketplace.home.profile import Profile


@click.command()
@account_options
@json_option
def earnings(profile: "Profile", as_json: bool) -> None:
    """Show what an account has earned and can claim. --account may be any address, and needs no password."""
    from marketplace.home import keystore
    from marketplace.reports import payouts
    from marketplace.reports.wording import amount

    address = keystore.address_of(profile.require("account"))
    records = payouts.earnings(open_task_files(profile).market, address)
    if as_json:
        print_json(records)
    elif records:
        print_table(
            [
                {name: record[name] for name in ("task", "role", "state")}
                | {name: amount(record[name], record["token"]) for name in ("earned", "claimable", "claimed")}
                | {"token": record["token"]["symbol"]}
                for record in records
            ]
        )
    else:
        click.echo(f"{address} has no part in any task yet.")
