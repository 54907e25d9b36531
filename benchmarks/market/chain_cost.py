"""The demo's ten-round trade, daemons already started, against its training and valuation in one process."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import click
import torch
from trading import await_daemons, timed_trade

from marketplace.cli.output import print_table
from marketplace.cli.processes import new_sandbox
from marketplace.demo import trade
from marketplace.devnet.network import account_names
from trainer import data
from trainer.data.source import Source
from trainer.round import transitions as rules
from trainer.task import update
from trainer.task.bundle import ValidationBundle
from trainer.workflows.simulation import opened

SELLERS = 5


def alone(folder: Path, rounds: int, threads: int) -> float:
    """Seconds to read the sellers' files, and to train and decide each round once."""
    torch.set_num_threads(threads)
    bundle = ValidationBundle.from_file(folder / "task.toml")
    started = time.monotonic()
    rows = [data.load(Source(path=path), bundle.spec.recipe, None) for path in sorted(folder.glob("seller-*.npz"))]
    state = opened(bundle)
    for number in range(rounds):
        updates = {
            seat: update.train(state.current, each, seed=number * SELLERS + seat) for seat, each in enumerate(rows)
        }
        state = rules.advance(state, updates, rules.decide(state, updates, number))
    return time.monotonic() - started


@click.command(help=__doc__)
@click.option("--chain", "chains", multiple=True, default=["anvil", "ganache"])
@click.option("--rounds", default=10)
@click.option("--repeats", default=3)
def main(chains: list[str], rounds: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), []
        trade.write_inputs(folder, rounds, SELLERS)
        threads = min({1, os.cpu_count() or 1}, key=lambda threads: alone(folder, 2, threads))
        for chain in chains:
            with new_sandbox(chain, SELLERS) as sandbox:
                trade.start_daemons(sandbox, folder, account_names(SELLERS)[1:])
                await_daemons(sandbox)
                buyer = trade.session(sandbox, "buyer")
                runs = [
                    (timed_trade(sandbox, buyer, folder / "task.toml"), alone(folder, rounds, threads))
                    for _ in range(repeats)
                ]
            timed, plain = sorted(runs, key=lambda run: run[0].seconds / run[1])[len(runs) // 2]
            ratio = statistics.median(run.seconds / seconds for run, seconds in runs)
            rows.append({"chain": chain, "trade_s": timed.seconds, "one_process_s": plain, "ratio": ratio})
            click.echo(f"{chain}: seconds by state { ({state: round(s, 2) for state, s in timed.phases.items()}) }")
            click.echo(f"{chain}: CPU seconds { ({kind: round(s, 2) for kind, s in timed.cpu.items()}) }")
        click.echo(f"One process is quickest with {threads} threads. The median of {repeats} runs:")
        print_table(rows)


if __name__ == "__main__":
    main()
