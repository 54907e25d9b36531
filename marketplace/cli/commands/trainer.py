"""`fedmarket trainer`: selling training."""

from pathlib import Path
from typing import Any

import click

from marketplace.cli.options import Amount, account_options, device_option, least_rows_option
from marketplace.cli.reading import reading_options
from marketplace.cli.serving import Monitoring, monitoring_options, serve


@click.group()
def trainer() -> None:
    """Sell training on data that stays on this machine."""


@trainer.command()
@click.option("--data", "paths", type=Path, multiple=True, metavar="FILE", help="A data set to train on. Repeatable.")
@click.option("--trust", multiple=True, metavar="ADDRESS", help="A buyer or aggregator to work with. Repeatable.")
@click.option("--policy", "policy_file", type=Path, metavar="FILE", help="A policy file; the options add to it.")
@click.option("--pay-to", metavar="ADDRESS", help="Where earnings go, if not to this account.")
@click.option("--max-stake", type=Amount(), help="The largest stake to lock, in whole tokens; 0 if not set.")
@least_rows_option
@device_option
@monitoring_options
@account_options
@reading_options
def run(paths: tuple[Path, ...], monitoring: Monitoring, **options: Any) -> None:
    """Join the tasks that fit your data and trust list, train, post, and claim the pay.

    A task's buyer and its whole committee must be trusted. On a devnet, the devnet's own accounts are by default.
    """
    from marketplace.cli.selling import open_seller

    session, policy, device = open_seller(paths, **options)

    from marketplace.roles.seller.daemon import Seller

    serve(Seller(session, policy, device=device), monitoring)
