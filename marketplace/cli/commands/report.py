"""`fedmarket report`: what a task cost and paid."""

from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from marketplace.cli.options import Amount, network_options, open_task_files, task_argument
from marketplace.cli.output import json_option, print_csv, print_json, printable
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from marketplace.client.task_files import TaskFiles
    from marketplace.home.profile import Profile
    from marketplace.protocol.task_state import Task

GROUPS = ("contract", "function", "sender")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
html_option = click.option("--html", type=Path, metavar="FILE", help="Also write one self-contained page with charts.")
force_option = click.option("--force", is_flag=True, help="Replace that file even if it is not an earlier report.")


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
@html_option
@force_option
def gas(
    number: int,
    by: str | None,
    gwei: Decimal | None,
    ether_price: Decimal | None,
    currency: str,
    profile: "Profile",
    as_json: bool,
    as_csv: bool,
    html: Path | None,
    force: bool,
) -> None:
    """Gas from the receipts, by contract, function and sender, beside the paper's Table II."""
    from marketplace.cli.display import print_gas
    from marketplace.home import keystore
    from marketplace.reports.gas import gas_report

    task_files = open_task_files(profile)
    task = task_files.market.task(number)
    result = gas_report(task_files.market, task, gwei=gwei, ether_price=ether_price)
    if html:
        _write_page(html, force, "gas", task_files, task, gas=result, gwei=gwei, currency=currency)
    if as_json:
        print_json(result | {"currency": None if ether_price is None else currency})
    elif as_csv:
        print_csv(result[f"by_{by or 'function'}"])
    else:
        print_gas(result, (by,) if by else GROUPS, keystore.names(), currency)


@report.command()
@task_argument
@network_options
@json_option
@csv_option
@html_option
@force_option
def payouts(number: int, profile: "Profile", as_json: bool, as_csv: bool, html: Path | None, force: bool) -> None:
    """Each seller's value, share and tokens. JSON and CSV count tokens in base units."""
    from marketplace.cli.display import print_payouts
    from marketplace.home import keystore
    from marketplace.reports import payouts as reports

    task_files = open_task_files(profile)
    task = task_files.market.task(number)
    result = reports.payouts(task_files, task)
    if html:
        _write_page(html, force, "payouts", task_files, task, payouts=result)
    if as_json:
        print_json(result)
    elif as_csv:
        print_csv([seller | {"reasons": "; ".join(seller["reasons"])} for seller in result["sellers"]])
    else:
        print_payouts(result, keystore.names())


def _write_page(path: Path, force: bool, kind: str, task_files: "TaskFiles", task: "Task", **records: Any) -> None:
    from marketplace.dashboard.rendering import is_report, report_file
    from marketplace.home import keystore

    if path.exists() and not (force or is_report(path)):
        raise InputError(f"{path} exists and is not a report; name another file, or pass --force to replace it")
    page = report_file(kind, task_files, task, keystore.names(), **records)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    click.echo(printable(f"Wrote {path}."), err=True)
