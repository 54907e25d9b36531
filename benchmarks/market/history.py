"""What a long history costs, once synced: 10 tasks on the chain against 1,000.

One task in ten stays open. The others are cancelled, and the daemon's account has accepted one in ten of those.
"""

import os
import subprocess
import sys
import time
from typing import Any

import click
from trading import command

from marketplace.cli.output import print_table
from marketplace.cli.processes import new_sandbox
from marketplace.client.session import Session
from marketplace.demo import trade
from marketplace.demo.sandbox import Sandbox
from marketplace.devnet.network import account_names
from marketplace.roles.buyer import publishing

REPEATS = 3
STRANGER = "0x" + "12" * 20
COMMANDS = ("task list", "task list --state enrolling", "task show 1", "earnings --account aggregator-1", "doctor")


def grow(buyer: Session, member: Session, total: int) -> None:
    """Publish tasks until there are `total`, and cancel nine in ten."""
    market = buyer.market
    first = market.task(1)
    manifest = buyer.task_files.manifest(first)
    for number in range(market.index.count() + 1, total + 1):
        file = buyer.task_files.put(first.terms, manifest.model_copy(update={"title": f"Task {number}"}).encode())
        terms = first.terms._replace(salt=number, manifest=file, budget=1, fee=0, bond=0, enrol_time=86_400)
        buyer.send(market.contract("publish", terms, deposit=(terms.token, terms.escrow)))
        if number % 10 == 5:
            member.send(market.contract("accept", terms))
        if number % 10:
            buyer.send(market.contract("cancel", terms, []))
    market.sync()


def restart(sandbox: Sandbox, newest: int) -> float:
    """Seconds from the command until the daemon has looked at the newest task."""
    line = [sys.executable, "-m", "marketplace", "aggregator", "run", "--account", "aggregator-1", "--trust", STRANGER]
    env, started = os.environ | {"FEDMARKET_HOME": str(sandbox.home)}, time.monotonic()
    with subprocess.Popen(line, env=env, stderr=subprocess.PIPE, text=True) as daemon:
        if not any(f"task {newest}: declined" in said for said in daemon.stderr or ()):
            raise SystemExit("the daemon ended")
        seconds = time.monotonic() - started
        daemon.terminate()
    return seconds


def measure(sandbox: Sandbox, total: int) -> dict[str, float]:
    """Time each command and a daemon's restart."""
    timed = {line: min(command(sandbox, line).seconds for _ in range(REPEATS)) for line in COMMANDS}
    return timed | {
        "a daemon's restart": min(restart(sandbox, total) for _ in range(REPEATS)),
    }


@click.command(help=__doc__)
@click.option("--tasks", default=1000, help="A multiple of ten.")
def main(tasks: int) -> None:
    with new_sandbox("anvil", 0) as sandbox:
        trade.write_inputs(sandbox.home, 1, 3)
        buyer, *members = (trade.session(sandbox, name) for name in account_names(0))
        for member in members:
            member.register()
        publishing.publish(buyer, publishing.Publication.read(sandbox.home / "task.toml"))
        found = []
        for total in (10, tasks):
            grow(buyer, members[0], total)
            found.append(measure(sandbox, total))
    few, many = found
    rows: list[dict[str, Any]] = [
        {"": name, "10 tasks": few[name], f"{tasks} tasks": many[name], "ratio": many[name] / few[name]} for name in few
    ]
    print_table(rows)


if __name__ == "__main__":
    main()
