"""`fedmarket deploy`: putting the contracts on a chain."""

from typing import TYPE_CHECKING

import click

from marketplace.cli.options import account_options
from marketplace.cli.output import json_option, print_fields, print_json

if TYPE_CHECKING:
    from marketplace.home.profile import Profile


@click.command()
@click.option("--test-token", is_flag=True, help="Also deploy a token that anyone can mint.")
@account_options
@json_option
def deploy(test_token: bool, profile: "Profile", as_json: bool) -> None:
    """Deploy a market and its payment channel. A profile that names no market yet is pointed at it."""
    from marketplace.ethereum import deployment
    from marketplace.ethereum.chain import Chain
    from marketplace.home import keystore
    from marketplace.home import profile as profiles

    chain = Chain(profile)
    deployed = deployment.deploy(chain, keystore.load(profile.require("account")), test_token=test_token)
    (print_json if as_json else print_fields)(deployed._asdict())
    stored = profiles.stored()
    if stored.market is None:
        found = {"chain_id": chain.id, "market": deployed.market, "token": stored.token or deployed.token}
        profiles.save(stored.model_copy(update=found))
    else:
        click.echo(f"The profile keeps its market. To use this one, set FEDMARKET_MARKET={deployed.market}", err=True)
