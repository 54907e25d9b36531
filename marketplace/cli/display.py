"""Reports as the terminal shows them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import click

from marketplace.cli.output import print_fields, print_table, printable
from marketplace.home import keystore
from marketplace.reports.progress import round_line
from marketplace.reports.wording import JsonObject, amount, money


def named(address: str, names: Mapping[str, str]) -> str:
    """The name of the local account with this address, or else the address."""
    return names.get(address, address)


def moment(timestamp: int) -> str:
    """A time on the chain, as a date and a time of day in UTC."""
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _files(task: JsonObject) -> str:
    if task["files_kept_until"] is None:
        return f"kept for {task['times']['keep'] / 86_400:g} days after it is settled"
    return f"{'expired on' if task['files_expired'] else 'kept until'} {moment(task['files_kept_until'])}"


def print_task(task: JsonObject) -> None:
    """Print a task's terms and state, and a line for each decided round."""
    names, token, deadline = keystore.names(), task["token"], task["deadline"]
    members = (named(m["address"], names) + ("" if m["accepted"] else " (not accepted)") for m in task["committee"])
    print_fields(
        {
            "task": f"{task['id']}: {task['title'] or '(IPFS cannot give its manifest)'}",
            "state": task["state"],
            "waiting for": task["waiting_for"],
            "deadline": deadline and moment(deadline),
            "files": _files(task),
            "buyer": named(task["buyer"], names),
            "wants": task["wants"],
            "committee": f"{task['quorum']} of {', '.join(members)}",
            "sellers": ", ".join(f"{seat}: {named(seller, names)}" for seat, seller in enumerate(task["sellers"]))
            or None,
            "rounds": f"{task['rounds_decided']} of {task['rounds']} decided",
            **{name.replace("_", " "): task[name] for name in ("metric", "baseline", "score", "target", "least_gain")},
            **{name: money(task[name], token) for name in ("budget", "guaranteed", "fee", "bond", "stake")},
            **{name: money(task[name], token) for name in ("earned", "refund")},
        }
    )
    if decided := [record for record in task["history"] if record["decided"]]:
        click.echo()
    for record in decided:
        faulty = "".join(f"; {named(member, names)} voted otherwise" for member in record["faulty"])
        click.echo(round_line(record, task) + faulty)


def print_payouts(report: JsonObject, names: Mapping[str, str]) -> None:
    """Print a row for each seller, then the total and the buyer's refund."""
    token = report["token"]
    print_table(
        [
            {"seller": named(seller["address"], names)}
            | {name: seller[name] for name in ("samples", "value", "stderr", "share") if name in seller}
            | {"tokens": amount(seller["tokens"], token), "claimed": seller["claimed"]}
            for seller in report["sellers"]
        ]
    )
    click.echo()
    for seller in report["sellers"]:
        for line in filter(None, (seller["explanation"], *seller["reasons"])):
            click.echo(printable(f"{named(seller['address'], names)}: {line}"))
    outcome = f"the buyer gets {money(report['refund'], token)} back"
    outcome = "this is final once the task is settled" if report["refund"] is None else outcome
    click.echo(
        printable(
            f"The sellers earn {money(report['earned'], token)} of {amount(report['budget'], token):,f}; {outcome}."
        )
    )


def print_gas(report: JsonObject, groups: tuple[str, ...], names: Mapping[str, str], currency: str) -> None:
    """Print a table of gas for each of `groups` (contract, function or sender), then the totals."""
    for group in groups:
        print_table([_gas_row(row, names, currency) for row in report[f"by_{group}"]])
        click.echo()
    paper, cost = report["paper"], "" if report["cost"] is None else f", {report['cost']:,.2f} {currency}"
    click.echo(
        printable(
            f"{report['total']:,} gas in {report['transactions']} transactions: {report['ether']:.6f} ether{cost}."
        )
    )
    click.echo(
        f"A round: {report['per_round'] or 0:,} gas. "
        f"The paper's Table II: {paper['per_round']:,} a round, and {paper['one_round_trade']:,} for a trade of one."
    )


def _gas_row(row: JsonObject, names: Mapping[str, str], currency: str) -> dict[str, Any]:
    shown = {
        currency if name == "cost" else name: value
        for name, value in row.items()
        if name != "cost" or value is not None
    }
    shown["ether"] = round(Decimal(row["ether"]), 6)
    return shown | ({"sender": named(row["sender"], names)} if "sender" in row else {})
