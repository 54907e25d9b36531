"""The tests' random walk against the model, for as long as you like. It stops at the first broken invariant."""

import click

from tests.contracts.support.node import private_anvil
from tests.contracts.support.walk import walk


@click.command(help=__doc__)
@click.option("--steps", default=100_000, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(steps: int, seed: int) -> None:
    with private_anvil() as node:
        outcomes = walk(node, steps, seed, lambda left: click.echo(f"{steps - left:,} steps held", err=True))
    click.echo("| Action | Done | Refused |\n|---|--:|---|")
    for action in sorted({action for action, _ in outcomes}):
        refusals = (f"{why} {n:,}" for (name, why), n in sorted(outcomes.items()) if name == action and why != "done")
        click.echo(f"| {action} | {outcomes[action, 'done']:,} | {', '.join(refusals)} |")


if __name__ == "__main__":
    main()
