"""`fedmarket simulate`: a task's rounds on one machine."""

from pathlib import Path
from typing import Any

import click

from marketplace.cli.options import device_option
from marketplace.cli.output import json_option, print_fields, print_json, print_table, printable
from marketplace.cli.reading import reading_options
from marketplace.home.atomic_files import write_private
from trainer.base.errors import InputError

DEFAULT_ROUNDS = 10
File = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("task", type=File)
@click.option("--seller", "files", type=File, multiple=True, required=True, help="One seller's data. Repeat for each.")
@click.option(
    "--method",
    type=click.Choice(["afs", "tmc", "single-cal", "multi-cal", "exact"], case_sensitive=False),
    help="How sellers are valued, if not as the task says. exact trains every coalition anew.",
)
@click.option("--rounds", type=click.IntRange(1), help=f"Unless given: the task's, or {DEFAULT_ROUNDS}.")
@click.option("--per-round", type=click.IntRange(1), help="Sellers drawn a round. Unless given: the task's, or all.")
@click.option("--seed", default=0, help="Seeds the sellers' training and the valuation.")
@device_option
@click.option("--scheduler", help="The address of a Dask scheduler that shares out the valuation.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="A new file for the best model, for `predict`."
)
@reading_options
@json_option
def simulate(
    task: Path,
    files: tuple[Path, ...],
    method: str | None,
    rounds: int | None,
    per_round: int | None,
    seed: int,
    device: str,
    scheduler: str | None,
    out: Path | None,
    reading: dict[str, Any],
    as_json: bool,
) -> None:
    """Run TASK on local files with the market's own round code, with no chain, and show each seller's share."""
    if out and out.exists():
        raise InputError(f"{out} exists; remove it, or name another file")
    from trainer import data
    from trainer.data.source import Source
    from trainer.higas.history import History
    from trainer.higas.site import Site
    from trainer.round.verdict import Statement
    from trainer.task.bundle import TaskFile, ValidationBundle
    from trainer.workflows import simulation

    written = TaskFile.read(task)
    if method not in (None, "exact"):
        written = written.model_copy(update={"valuation": written.valuation.model_copy(update={"method": method})})
    rounds = rounds or _count(written.market, "rounds") or DEFAULT_ROUNDS
    per_round = per_round or _count(written.market, "per_round")
    job = ValidationBundle.from_task(written, task.parent)
    sources = [Source.from_options(file, reading) for file in files]
    rows = [data.load(source, job.spec.recipe, job.checkpoint.statistics) for source in sources]
    sellers = [simulation.honest(examples, device) for examples in rows]

    if job.spec.higas:
        sites = [
            Site(History.read(s, job.spec.recipe, job.checkpoint.statistics), job.checkpoint, device) for s in sources
        ]
        sellers = [site.seller() for site in sites]

    state = first = simulation.opened(job, device, scheduler)
    retrained = simulation.retrained_statements(first, sellers, rounds, seed) if method == "exact" else None
    scores = []
    for state, verdict in simulation.play(first, sellers, rounds, seed, per_round):
        scores.append(verdict.score)
        if not as_json:
            click.echo(f"round {state.round - 1} of {rounds}: {job.spec.metric} {verdict.score:.4f}", err=True)
    statements = retrained or state.statements
    lines = [
        {"file": str(file), "samples": len(rows[seat])} | statements.get(seat, Statement()).model_dump()
        for seat, file in enumerate(files)
    ]
    if out:
        write_private(out, state.best.dumps())
    summary = {"metric": job.spec.metric, "method": method or job.spec.valuation.method}
    _show(summary | {"baseline": state.baseline, "score": state.best_score}, scores, lines, as_json)


def _count(market: dict[str, Any], name: str) -> int | None:
    if name in market and not (type(market[name]) is int and market[name] > 0):
        raise InputError(f"[market] {name} is not a whole number above 0; correct it")
    return market.get(name)


def _show(summary: dict[str, Any], scores: list[float], sellers: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(summary | {"scores": scores, "sellers": sellers})
        return
    print_fields(summary)
    click.echo()
    print_table([{name: cell for name, cell in seller.items() if name != "reasons"} for seller in sellers])
    for seller in sellers:
        for reason in seller["reasons"]:
            click.echo(printable(f"{seller['file']}: {reason}"))
