"""`fedmarket trainer`: selling training."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from marketplace.cli.options import Amount, account_options, device_option, open_party
from marketplace.cli.reading import reading_options

if TYPE_CHECKING:
    from marketplace.profile import Profile


@click.group()
def trainer() -> None:
    """Sell training on data that stays on this machine."""


@trainer.command()
@click.option("--data", "paths", type=Path, multiple=True, metavar="FILE", help="A data set to train on. Repeatable.")
@click.option("--trust", multiple=True, metavar="ADDRESS", help="A buyer or aggregator to work with. Repeatable.")
@click.option("--policy", "policy_file", type=Path, metavar="FILE", help="A policy file; the options add to it.")
@click.option("--pay-to", metavar="ADDRESS", help="Where earnings go, if not to this account.")
@click.option("--max-stake", type=Amount(), help="The largest stake to lock, in whole tokens; 0 if not set.")
@device_option
@account_options
@reading_options
def run(
    paths: tuple[Path, ...],
    trust: tuple[str, ...],
    policy_file: Path | None,
    device: str,
    profile: "Profile",
    reading: dict[str, Any],
    **settings: Any,
) -> None:
    """Join the tasks that fit your data and trust list, train, post, and claim the pay.

    A task's buyer and its whole committee must be trusted. On a devnet, the devnet's own accounts are by default.
    """
    from marketplace.cli.serving import serve
    from marketplace.seller.policy import DataSet, Policy

    stored = Policy.from_file(policy_file) if policy_file else Policy()
    given = {name: value for name, value in settings.items() if value is not None}
    given |= {"buyers": stored.buyers + trust, "aggregators": stored.aggregators + trust}
    given["data"] = (*stored.data, *(DataSet.parse(reading | {"path": path}, "the options") for path in paths))
    policy = Policy.parse(dict(stored) | given, "the options")
    if policy.max_fee_gwei:
        named = "max_fee_gwei" in profile.model_fields_set
        cap = min(policy.max_fee_gwei, profile.max_fee_gwei) if named else policy.max_fee_gwei
        profile = profile.model_copy(update={"max_fee_gwei": cap})
    party = open_party(profile)

    from marketplace.seller.daemon import Seller
    from trainer.devices import resolve

    serve(Seller(party, policy, device=str(resolve(device))))
