"""The gas of a whole trade, step by step, with the shipped contracts."""

import json

import click

from tests.contracts.support import gas
from tests.contracts.support.node import private_anvil


@click.command(help=__doc__)
@click.option("--write", is_flag=True, help="Replace the snapshot that the tests compare.")
def main(write: bool) -> None:
    with private_anvil() as node:
        trades = gas.measure(node)
    if write:
        gas.SNAPSHOT.write_text(json.dumps(trades, indent=2) + "\n")
    click.echo(f"| Step | {' | '.join(trades)} |\n|---|{'--:|' * len(trades)}")
    for step in trades["one round"]:
        click.echo(f"| {step} | {' | '.join(f'{trade[step]:,}' for trade in trades.values())} |")


if __name__ == "__main__":
    main()
