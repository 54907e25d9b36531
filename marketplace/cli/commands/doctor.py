"""`fedmarket doctor`: checking a set-up."""

from typing import TYPE_CHECKING

import click

from marketplace.cli.options import account_options
from marketplace.cli.output import json_option, print_json, print_table
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from marketplace.home.profile import Profile


@click.command()
@account_options
@json_option
def doctor(profile: "Profile", as_json: bool) -> None:
    """Check the node, contracts, history, IPFS, keys, balances and waiting transactions, and name each cure.

    It sends no transaction.
    """
    from marketplace.reports.doctor import FAILED, examine

    findings = examine(profile)
    (print_json if as_json else print_table)([finding._asdict() for finding in findings])
    if failed := [finding for finding in findings if finding.result == FAILED]:
        raise InputError(f"{len(failed)} of {len(findings)} checks failed; first, {failed[0].detail}")
