"""`fedmarket devnet`: a private chain and IPFS node on this machine."""

import os
import signal
from typing import TYPE_CHECKING

import click

from marketplace.cli.output import json_option, print_fields, print_json

if TYPE_CHECKING:
    from marketplace.devnet import Devnet


@click.group()
def devnet() -> None:
    """Run a private chain and IPFS node, with the contracts and funded accounts."""


@devnet.command()
@click.option("--chain", type=click.Choice(["ganache", "anvil"]), help="Which chain to run; ganache on first use.")
@click.option("--sellers", type=click.IntRange(0, 1000), default=5, help="How many seller accounts to fund.")
@click.option(
    "--block-time",
    type=click.FloatRange(0),
    help="Seconds between blocks. By default each transaction is mined at once.",
)
@click.option("--chain-arg", "arguments", multiple=True, help="One more argument for the chain. Repeatable.")
@json_option
def up(chain: str | None, sellers: int, block_time: float | None, arguments: tuple[str, ...], as_json: bool) -> None:
    """Start the devnet and point the profile at it. Run it again to fund new accounts or restart a dead server.

    Without --chain, --block-time and --chain-arg, the chain starts as it last did.
    """
    for request in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(request, signal.default_int_handler)  # clean up as after Ctrl-C
    network = _devnet()
    network.up(chain, sellers, block_time=block_time, arguments=arguments)
    _show(network, as_json)
    for name in ("RPC", "IPFS", "CHAIN_ID", "MARKET", "TOKEN"):
        if os.environ.get(f"FEDMARKET_{name}"):
            click.echo(f"warning: FEDMARKET_{name} overrides the devnet's profile; unset it", err=True)


@devnet.command()
@click.option("--erase", is_flag=True, help="Also delete the chain and IPFS's files. Accounts stay.")
@json_option
def down(erase: bool, as_json: bool) -> None:
    """Stop the devnet. The next `up` goes on from its state."""
    network = _devnet()
    network.down(erase=erase)
    if as_json:
        print_json(network.status())
    else:
        click.echo("The devnet is stopped and erased." if erase else "The devnet is stopped; its state is kept.")


@devnet.command()
@json_option
def status(as_json: bool) -> None:
    """Show whether the devnet runs, and where."""
    _show(_devnet(), as_json)


def _devnet() -> "Devnet":
    from marketplace.devnet import Devnet
    from marketplace.home.profile import home

    return Devnet(home())


def _show(network: "Devnet", as_json: bool) -> None:
    fields = network.status()
    if as_json:
        print_json(fields)
    else:  # ids are not amounts, so they get no thousands separator
        print_fields({name: str(value) if type(value) is int else value for name, value in fields.items()})
