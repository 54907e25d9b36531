"""`fedmarket report`: what a task cost and paid."""

from decimal import Decimal
from typing import TYPE_CHECKING

import click

from marketplace.cli.options import Amount, network_options, open_library, task_argument
from marketplace.cli.output import json_option, print_csv, print_json

if TYPE_CHECKING:
    from marketplace.profile import Profile

GROUPS = ("contract", "function", "sender")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


@click.group()
def report() -> None:
    """Report a task's gas and payouts."""


@report.command()
@task_argument
@click.option("--by", type=click.Choice(GROUPS), help="Show one grouping. CSV is by function unless this is set.")
@click.option("--gas-price", "gwei", type=Amount(), metavar="GWEI", help="Price gas at this, not as it was paid.")
@click.option("--ether-price", type=Amount(), help="The price of one ether in --currency.")
@click.option("--currency", default="USD", help="The name of the currency.")
@network_options
@json_option
@csv_option
def gas(
    number: int,
    by: str | None,
    gwei: Decimal | None,
    ether_price: Decimal | None,
    currency: str,
    profile: "Profile",
    as_json: bool,
    as_csv: bool,
) -> None:
    """Gas from the receipts, by contract, function and sender, beside the paper's Table II."""
    from marketplace import keys
    from marketplace.cli.display import print_gas
    from marketplace.reports.gas import gas_report

    market = open_library(profile).market
    result = gas_report(market, market.task(number), gwei=gwei, ether_price=ether_price)
    if as_json:
        print_json(result | {"currency": None if ether_price is None else currency})
    elif as_csv:
        print_csv(result[f"by_{by or 'function'}"])
    else:
        print_gas(result, (by,) if by else GROUPS, keys.names(), currency)


@report.command()
@task_argument
@network_options
@json_option
@csv_option
def payouts(number: int, profile: "Profile", as_json: bool, as_csv: bool) -> None:
    """Each seller's value, share and tokens. JSON and CSV count tokens in base units."""
    from marketplace import keys
    from marketplace.cli.display import print_payouts
    from marketplace.reports import payouts as reports

    library = open_library(profile)
    result = reports.payouts(library, library.market.task(number))
    if as_json:
        print_json(result)
    elif as_csv:
        print_csv([seller | {"reasons": "; ".join(seller["reasons"])} for seller in result["sellers"]])
    else:
        print_payouts(result, keys.names())
