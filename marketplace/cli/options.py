"""Options and start-up that the commands share."""

import functools
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from marketplace.client.session import Session
    from marketplace.client.task_files import TaskFiles
    from marketplace.home.profile import Profile

Command = Callable[..., Any]

NETWORK: dict[str, dict[str, Any]] = {
    "rpc": {"metavar": "URL", "help": "The chain's node. Put a URL that holds a secret in FEDMARKET_RPC instead."},
    "ipfs": {"metavar": "URL", "help": "The API of your IPFS node."},
    "market": {"metavar": "ADDRESS", "help": "The market's contract."},
    "chain_id": {"type": int, "metavar": "N", "help": "Refuse a node that serves another chain."},
    "confirmations": {
        "metavar": "WAIT",
        "help": "When an event counts: after blocks (2), seconds (30s), or when safe.",
    },
}
SIGNING: dict[str, dict[str, Any]] = {
    "account": {"metavar": "NAME", "help": "The account to use; see `fedmarket account list`."},
    "max_fee_gwei": {"type": float, "metavar": "GWEI", "help": "Never pay more than this for gas; 100 if not set."},
}


def _profile_options(options: dict[str, dict[str, Any]]) -> Callable[[Command], Command]:
    """A decorator that adds `options` to a command, and passes it the `profile` that they override."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_profile(*args: Any, **given: Any) -> Any:
            from marketplace.home import profile

            flags = {name: given.pop(name) for name in options}
            return command(*args, profile=profile.load(**flags), **given)

        for name, settings in reversed(options.items()):
            click.option(f"--{name.replace('_', '-')}", **settings)(with_profile)
        return with_profile

    return decorate


# Each passes `profile` to the command.
network_options = _profile_options(NETWORK)
account_options = _profile_options(SIGNING | NETWORK)

task_argument = click.argument("number", metavar="TASK", type=click.IntRange(1))
device_option = click.option("--device", default="cpu", help="Where to compute: cpu, cuda or cuda:N.")
least_rows_option = click.option(
    "--least-rows",
    type=click.IntRange(1),
    metavar="N",
    help="The fewest rows to make an update from, since it would show fewer; 50 if not set.",
)


class Amount(click.ParamType):
    """An option's type for a decimal amount that is zero or more."""

    name = "amount"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Decimal:
        """Parse the text exactly, with no rounding to a float."""
        with suppress(InvalidOperation):
            if 0 <= (amount := Decimal(value)) < 10**60:
                return amount
        raise click.BadParameter(f"{value} is not an amount; write a number such as 1500 or 0.25.", ctx, param)


def open_task_files(profile: "Profile") -> "TaskFiles":
    """Connect to the profile's market and IPFS node for reading. It needs no key."""
    from marketplace.client.market import Market
    from marketplace.client.task_files import TaskFiles
    from marketplace.ethereum.chain import Chain

    return TaskFiles(Market(Chain(profile)))


def open_session(profile: "Profile") -> "Session":
    """Connect to the profile's market as its account, which may prompt for a password."""
    from marketplace.client.session import Session
    from marketplace.home import keystore

    account = profile.require("account")
    return Session(open_task_files(profile), keystore.load(account))
