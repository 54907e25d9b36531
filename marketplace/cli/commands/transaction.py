"""`fedmarket transaction`: the transactions that an account has signed and the chain does not hold yet."""

from typing import TYPE_CHECKING

import click

from marketplace.cli.options import account_options
from marketplace.cli.output import json_option, print_json, print_table

if TYPE_CHECKING:
    from marketplace.home.profile import Profile

NONE_WAITS = "No transaction is waiting."


@click.group()
def transaction() -> None:
    """List and withdraw signed transactions that are not mined."""


@transaction.command("list")
@account_options
@json_option
def list_(profile: "Profile", as_json: bool) -> None:
    """List the account's waiting transactions, with their fees in gwei. It needs no password."""
    from marketplace.ethereum.chain import Chain
    from marketplace.ethereum.fees import GWEI
    from marketplace.ethereum.journal import Journal
    from marketplace.home import keystore

    rows = [
        {"nonce": entry.nonce, "call": entry.name, "hash": entry.hashes[0]}
        | {"max_fee_gwei": entry.offer.max_fee / GWEI, "tip_gwei": entry.offer.tip / GWEI}
        for entry in Journal(Chain(profile), keystore.address_of(profile.require("account"))).waiting()
    ]
    if as_json or rows:
        (print_json if as_json else print_table)(rows)
    else:
        click.echo(NONE_WAITS)


@transaction.command()
@account_options
@json_option
def withdraw(profile: "Profile", as_json: bool) -> None:
    """Replace each waiting transaction with an empty one, which costs the gas of a plain transfer.

    Stop the account's daemon first, or it will take the same step again.
    """
    from marketplace.ethereum.chain import Chain
    from marketplace.ethereum.wallet import Wallet
    from marketplace.home import keystore

    outcomes = Wallet(Chain(profile), keystore.load(profile.require("account"))).withdraw()
    if as_json:
        print_json([{"nonce": entry.nonce, "call": entry.name, "withdrawn": done} for entry, done in outcomes])
        return
    for entry, done in outcomes:
        click.echo(f"Nonce {entry.nonce}: {entry.name} " + ("is withdrawn." if done else "was mined first."))
    if not outcomes:
        click.echo(NONE_WAITS)
