"""`fedmarket simulate`: a task's rounds on one machine."""

from pathlib import Path
from typing import Any

import click

from marketplace.cli.options import device_option
from marketplace.cli.output import json_option, print_fields, print_json, print_notes, print_table, printable
from marketplace.cli.reading import reading_options
from marketplace.home.atomic_files import write_private
from trainer.base.errors import InputError

METHODS = ("aumann-shapley", "afs", "tmc", "single-cal", "multi-cal", "exact")
File = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("task", type=File)
@click.option("--seller", "files", type=File, multiple=True, required=True, help="One seller's data. Repeat for each.")
@click.option(
    "--method",
    "methods",
    type=click.Choice(METHODS, case_sensitive=False),
    multiple=True,
    help="How sellers are valued, if not as the task says. Repeat it to compare. exact trains every coalition anew.",
)
@click.option("--rounds", type=click.IntRange(1), help="Unless given: the task's, or 10.")
@click.option("--per-round", type=click.IntRange(1), help="Sellers drawn a round. Unless given: the task's, or all.")
@click.option("--seed", default=0, help="Seeds the sellers' training and the valuation.")
@device_option
@click.option("--scheduler", help="The address of a Dask scheduler that shares out the valuation.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="A new file for the best model, for `predict`."
)
@reading_options
@json_option
def simulate(task: Path, files: tuple[Path, ...], out: Path | None, as_json: bool, **options: Any) -> None:
    """Run TASK on local files with the market's own round code, with no chain, and show what each seller would earn."""
    if out and out.exists():
        raise InputError(f"{out} exists; remove it, or name another file")
    from marketplace.roles.buyer.rehearsal import rehearse

    def progress(line: str) -> None:
        if not as_json:
            click.echo(line, err=True)

    result, best = rehearse(task, files, progress=progress, **options)
    if out:
        write_private(out, best.dumps())
    print_notes(result.pop("notes"))
    (print_json if as_json else _show)(result)


def _show(result: dict[str, Any]) -> None:
    fields = {name: result[name] for name in ("metric", "method", "baseline", "score")}
    fields["baseline"] = f"{result['baseline']:.4f}, from {result['baseline_source']}"
    fields["price"] = f"nothing: {result['unpaid']}" if result["unpaid"] else f"{result['price']:,.2f} tokens"
    print_fields(fields)
    click.echo()
    columns, others = ("file", "samples", "value", "share", "share_stderr", "tokens"), list(result["methods"])[1:]
    print_table(
        [
            {name: seller[name] for name in columns} | {method: result["methods"][method][seat] for method in others}
            for seat, seller in enumerate(result["sellers"])
        ]
    )
    click.echo()
    for seller in result["sellers"]:
        for line in filter(None, (seller["explanation"], *seller["reasons"])):
            click.echo(printable(f"{seller['file']}: {line}"))
