"""Gas a seller, and the dearest transaction, as a task grows to 1,000 sellers, on a chain that enforces EIP-7825."""

from statistics import mean

import click

from tests.contracts.support.gas import hardest_trade
from tests.contracts.support.node import GAS_CAP, private_anvil

OWN = ("join", "post", "claim")


@click.command(help=__doc__)
@click.argument("sizes", type=click.IntRange(1, 1000), nargs=-1)
def main(sizes: tuple[int, ...]) -> None:
    click.echo("| Sellers | join | post | claim | dearest vote | settle | settle, a seller | dearest, of 2^24 |")
    click.echo("|--:" * 8 + "|")
    for sellers in sizes or (5, 50, 200, 1000):
        with private_anvil("--hardfork=osaka", "--enable-tx-gas-limit") as node:
            receipts = hardest_trade(node, sellers=sellers, claims=min(sellers, 20))  # the longest proofs
        gas: dict[str, list[int]] = {}
        for receipt in receipts:
            gas.setdefault(receipt.fn_name, []).append(receipt.gas_used)
        cells = [
            sellers,
            *(round(mean(gas[name])) for name in OWN),
            max(gas["propose"] + gas["endorse"]),
            *gas["settle"],
        ]
        cells.append(cells[-1] // sellers)
        click.echo(f"| {' | '.join(f'{cell:,}' for cell in cells)} | {max(map(max, gas.values())) / GAS_CAP:.1%} |")


if __name__ == "__main__":
    main()
