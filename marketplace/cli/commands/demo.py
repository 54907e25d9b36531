"""`fedmarket demo`: a whole trade on one machine."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from marketplace.cli.commands.dashboard import wait_for_interrupt
from marketplace.cli.output import json_option, print_json, printable
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from marketplace.demo.sandbox import Sandbox

MARK = ".fedmarket-demo"


@click.command()
@click.option("--rounds", type=click.IntRange(1, 1000), default=10, help="Rounds of training.")
@click.option(
    "--sellers", type=click.IntRange(1, 50), default=5, help="How many sellers. The data is split 3:3:2:1:1, repeating."
)
@click.option("--chain", type=click.Choice(["ganache", "anvil"]), default="ganache", help="Which chain to run.")
@click.option("--out", type=Path, default="fedmarket-demo", metavar="FOLDER", help="For the data and the model.")
@click.option("--data-only", is_flag=True, help="Only write the parties' data files, to trade by hand.")
@click.option("--dashboard", "watched", is_flag=True, help="Watch it in your browser, and keep it up until Ctrl-C.")
@json_option
def demo(rounds: int, sellers: int, chain: str, out: Path, data_only: bool, watched: bool, as_json: bool) -> None:
    """Run a whole trade on MNIST, with each party a process of its own, on a private chain and IPFS node."""
    if data_only and watched:
        raise InputError("--data-only starts no trade for --dashboard to show; drop one of them")
    _claim_folder(out, sellers)
    if data_only:
        from marketplace.demo.digits import split

        rows = split(out, sellers)
        return print_json(rows) if as_json else click.echo(printable(f"Wrote {', '.join(rows)} (.npz) to {out}."))

    from marketplace.cli.processes import new_sandbox

    click.echo(f"starting {chain} and IPFS", err=True)
    with new_sandbox(chain, sellers) as sandbox, ExitStack() as running:
        from marketplace.demo import trade

        url = _open_dashboard(sandbox, running) if watched else None
        result = trade.run(sandbox, out, rounds, sellers)
        (print_json if as_json else _print)(result)
        if url:
            click.echo(f"The dashboard stays at {url} until Ctrl-C, which also ends the private chain.", err=True)
            wait_for_interrupt()
    return None


def _open_dashboard(sandbox: "Sandbox", running: ExitStack) -> str:
    from marketplace.client.market import Market
    from marketplace.dashboard.server import serving
    from marketplace.ethereum.chain import Chain

    url = running.enter_context(serving(Market(Chain(sandbox.profile, sandbox.home))))
    click.echo(f"the dashboard is at {url}", err=True)
    click.launch(url)
    return url


def _print(result: dict[str, Any]) -> None:
    from marketplace.cli.display import print_gas, print_payouts

    click.echo()
    print_payouts(result, {seller["address"]: seller["name"] for seller in result["sellers"]})
    click.echo()
    print_gas(result["gas"], ("contract",), {}, "")
    click.echo(
        printable(f"Accuracy on 10,000 unseen images: {result['test_score']:.4f}. The model is {result['model']}.")
    )


def _claim_folder(out: Path, sellers: int) -> None:
    """Mark `out` as the demo's folder, unless the demo would overwrite files there that it did not write."""
    data = ["validation", "test", *(f"seller-{number + 1}" for number in range(sellers))]
    taken = [name for name in ("task.toml", "model.safetensors", *(f"{n}.npz" for n in data)) if (out / name).exists()]
    if taken and not (out / MARK).exists():
        raise InputError(f"the demo would replace {out / taken[0]}; name another folder with --out")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARK).touch()
