"""`fedmarket predict`: a fetched model's answers for new rows."""

import json
from pathlib import Path
from typing import Any

import click

from marketplace.cli.output import json_option, print_csv, print_table, printable
from marketplace.cli.reading import reading_options
from trainer.base.errors import InputError


@click.command()
@click.argument("model", type=Path)
@click.argument("file", type=Path)
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy this column to the output. Repeatable.")
@click.option("--history", type=Path, metavar="FILE", help="This site's past rows, if each site scales by its own.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@reading_options
def predict(
    model: Path, file: Path, keep: tuple[str, ...], history: Path | None, as_csv: bool, as_json: bool, reading: Any
) -> None:
    """Apply MODEL, as `task fetch` wrote it, to the rows of FILE.

    FILE needs no target column, unless the model takes the target's past as an input.
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.", click.get_current_context())
    from trainer.data import loading, prediction
    from trainer.data.source import Source
    from trainer.workflows.predict import load_predictor

    source, predictor = Source.from_options(file, reading), load_predictor(model)
    statistics = predictor.statistics
    if history:
        if predictor.recipe.scaling != "site":
            raise InputError("this model scales every site's rows alike, so it needs no --history; remove it")
        past = source.model_copy(update={"path": history, "since": None, "until": None})
        prepared = loading.prepare(past, predictor.recipe, None)
        loading.require_rows(past, prepared.examples)
        statistics = prepared.statistics
    found = prediction.predict(predictor.model, predictor.recipe, statistics, source, keep)
    rows = [dict(zip(found.columns, row, strict=True)) for row in zip(*found.columns.values(), strict=True)]
    if as_json:
        click.echo(json.dumps(rows))  # on one line: indenting takes five times as long
    else:
        (print_csv if as_csv else print_table)(rows)
    notes = list(found.notes)
    if predictor.recipe.scaling == "site" and not history:
        notes.append("the rows were scaled as at the buyer's site; for another site, pass its past rows as --history")
    for note in notes:
        click.echo(f"note: {printable(note)}", err=True)
