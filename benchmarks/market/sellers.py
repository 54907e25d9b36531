"""Whole trades on MNIST with more and more sellers, and the commands that read them. All seats share one process."""

import time
from typing import Any

import click
import tomlkit
from trading import TINY_RATE, await_daemons, command

from marketplace.cli.output import print_table
from marketplace.cli.processes import new_sandbox
from marketplace.client.session import Session
from marketplace.demo import trade
from marketplace.demo.sandbox import Sandbox
from marketplace.devnet.network import account_names
from marketplace.home import keystore
from marketplace.protocol import settlement
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase
from marketplace.reports.gas import task_transactions
from marketplace.roles.buyer import publishing
from marketplace.roles.seller.daemon import Seller
from marketplace.roles.seller.policy import DataSet, Policy

READERS = ("task show 1", "report payouts 1", "report gas 1", "audit 1", "earnings --account seller-1")


def reach(sandbox: Sandbox, party: Session, *phases: Phase) -> Task:
    """Wait until task 1 is in one of `phases`, and return it."""
    party.market.sync()
    while (task := party.market.task(1)).phase not in phases:
        sandbox.check()
        time.sleep(0.1)
        party.market.sync()
    return task


def measure(count: int, rounds: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Trade with `count` sellers. Return the trade's figures, and the seconds of each reading command."""
    with new_sandbox("anvil", count) as sandbox:
        trade.write_inputs(sandbox.home, rounds, count)
        document: Any = tomlkit.parse((sandbox.home / "task.toml").read_text())
        document["training"], document["market"]["least_gain"] = {"learning_rate": TINY_RATE}, 0.1
        (sandbox.home / "task.toml").write_text(tomlkit.dumps(document))
        trade.start_daemons(sandbox, sandbox.home, account_names(0)[1:])
        buyer = trade.session(sandbox, "buyer")
        sellers = [
            Seller(
                Session(buyer.task_files, keystore.load(name, sandbox.home)),
                Policy(data=(DataSet(path=sandbox.home / f"{name}.npz"),)),
            )
            for name in account_names(count)[4:]
        ]
        await_daemons(sandbox)
        started, deciding = time.monotonic(), 0.0
        publishing.publish(buyer, publishing.Publication.read(sandbox.home / "task.toml"))
        task = buyer.market.task(1)
        for seller in sellers:
            seller.enrol(task)
        task = reach(sandbox, buyer, Phase.TRAINING)
        while task.phase == Phase.TRAINING:
            for seller in sellers:
                seller.work(task)
            posted = time.monotonic()
            task = reach(sandbox, buyer, Phase.TRAINING, Phase.CLOSED)
            deciding += time.monotonic() - posted
        for seller in sellers:
            seller.collect(task)
        seconds = time.monotonic() - started
        task = reach(sandbox, buyer, Phase.CLOSED)
        gas = [each.gas for each in task_transactions(buyer.market, task)]
        own = [
            each.gas for each in task_transactions(buyer.market, task) if each.sender in {s.address for s in sellers}
        ]
        pay = settlement.current_pay(task)
        figures = {"seconds": round(seconds), "decision_s": round(deciding / rounds, 1), "paid": sum(map(bool, pay))}
        figures |= {"own_gas_a_seller": sum(own) // count, "all_gas_a_seller": sum(gas) // count, "largest": max(gas)}
        return {"sellers": count} | figures, {"sellers": count} | {
            line: command(sandbox, line).seconds for line in READERS
        }


@click.command(help=__doc__)
@click.option("--sellers", "counts", multiple=True, default=[5, 50, 200])
@click.option("--rounds", default=2)
def main(counts: list[int], rounds: int) -> None:
    for table in zip(*(measure(count, rounds) for count in counts), strict=True):
        print_table(table)


if __name__ == "__main__":
    main()
