"""`fedmarket demo`."""

from pathlib import Path

import click

from marketplace.cli.output import json_option, plain, print_json
from trainer.errors import InputError

MARK = ".fedmarket-demo"


@click.command()
@click.option("--rounds", type=click.IntRange(1, 1000), default=10, help="Rounds of training.")
@click.option("--sellers", type=click.IntRange(1, 50), default=5, help="Sellers; their data go 3:3:2:1:1, repeating.")
@click.option("--chain", type=click.Choice(["ganache", "anvil"]), default="ganache", help="Which chain to run.")
@click.option("--out", type=Path, default="fedmarket-demo", metavar="FOLDER", help="For the data and the model.")
@click.option("--data-only", is_flag=True, help="Only write the parties' data files, to trade by hand.")
@json_option
def demo(rounds: int, sellers: int, chain: str, out: Path, data_only: bool, as_json: bool) -> None:
    """Run a whole trade on MNIST, with each party a process of its own, on a private chain and IPFS node."""
    _claim_folder(out, sellers)
    if data_only:
        from marketplace.demo.digits import deal

        rows = deal(out, sellers)
        return print_json(rows) if as_json else click.echo(plain(f"Wrote {', '.join(rows)} (.npz) to {out}."))

    from marketplace.demo.stage import Stage

    click.echo(f"starting {chain} and IPFS", err=True)
    with Stage(chain, sellers) as stage:
        from marketplace.cli.display import print_gas, print_payouts
        from marketplace.demo import trade

        result = trade.run(stage, out, rounds, sellers)
    if as_json:
        return print_json(result)
    click.echo()
    print_payouts(result, {seller["address"]: seller["name"] for seller in result["sellers"]})
    click.echo()
    print_gas(result["gas"], ("contract",), {}, "")
    return click.echo(
        plain(f"Accuracy on 10,000 unseen images: {result['test_score']:.4f}. The model is {result['model']}.")
    )


def _claim_folder(out: Path, sellers: int) -> None:
    """The demo replaces its own files, and nobody else's."""
    data = ["validation", "test", *(f"seller-{number + 1}" for number in range(sellers))]
    taken = [name for name in ("task.toml", "model.safetensors", *(f"{n}.npz" for n in data)) if (out / name).exists()]
    if taken and not (out / MARK).exists():
        raise InputError(f"the demo would replace {out / taken[0]}; name another folder with --out")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARK).touch()
