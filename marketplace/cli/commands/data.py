"""`fedmarket data`: what a file holds, and whether it fits a task."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from marketplace.cli.options import least_rows_option, network_options, open_task_files
from marketplace.cli.output import json_option, print_fields, print_json, print_table, printable
from marketplace.cli.reading import reading_options
from trainer.base.errors import InputError

if TYPE_CHECKING:
    from trainer.data.source import Source

COLUMN_FIELDS = ("name", "kind", "missing", "mean", "min", "max", "distinct", "shape")


@click.group()
def data() -> None:
    """Look at a data file before selling from it."""


@data.command()
@click.argument("file", type=Path)
@click.option("--task", metavar="TASK", help="A task file, or a published task's number, to check FILE against.")
@click.option("--run-model", is_flag=True, help="Run the task file's own model code, to measure a round.")
@least_rows_option
@json_option
@reading_options
@network_options
def check(
    file: Path, task: str | None, run_model: bool, least_rows: int | None, as_json: bool, reading: Any, profile: Any
) -> None:
    """Show how FILE is read: its rows, and each column's kind, missing cells and mean.

    With --task, also whether it fits, which rows would be dropped and why, and a round's time, memory, upload and gas.
    The exit status is 1 if it does not fit. Nothing leaves this machine.
    """
    from trainer.data import loading
    from trainer.data.describe import describe
    from trainer.data.source import Source

    source = Source.from_options(file, reading)
    if task is None and (source.since or source.until):
        raise InputError("--since and --until need a task's time column; add --task")
    if task is None:
        report = describe(loading.read(source))
    else:
        report = _check_against_task(source, task, run_model, least_rows, profile)
    (print_json if as_json else _print)(report)
    if task is not None and not report["task"]["fits"]:
        raise InputError(report["task"]["reason"])


def _check_against_task(
    source: "Source", task: str, run_model: bool, least_rows: int | None, profile: Any
) -> dict[str, Any]:
    from marketplace.roles.buyer import quote
    from trainer.training.settings import LEAST_ROWS
    from trainer.workflows import check_data

    if task.isdecimal():
        task_files = open_task_files(profile)
        spec = task_files.manifest(task_files.market.task(int(task))).spec
        requirements = check_data.Requirements(spec.recipe, spec.min_samples, spec.training, spec)
    else:
        requirements = check_data.read_requirements(Path(task), run_model=run_model)
    report = check_data.check(source, requirements, least_rows or LEAST_ROWS)
    if report["task"]["fits"]:
        report["task"]["round_gas"] = quote.POST_GAS
    return report


def _print(report: dict[str, Any]) -> None:
    columns = report["columns"]
    click.echo(f"{report['rows']:,} rows, {len(columns):,} columns\n")
    shown = [name for name in COLUMN_FIELDS if any(name in column for column in columns)]
    print_table([{name: column.get(name) for name in shown} for column in columns])
    if verdict := report.get("task"):
        fields = {"fits": verdict["fits"], "usable rows": verdict["usable_rows"]}
        fields["dropped"] = "; ".join(f"{n:,} because {reason}" for reason, n in verdict["dropped"].items()) or "none"
        if verdict.get("unused_columns"):
            fields["unused columns"] = ", ".join(verdict["unused_columns"])
        if "round_seconds" in verdict:
            fields["time a round"] = f"{verdict['round_seconds']:,.2f} s"
            fields["memory"] = f"{verdict['memory_bytes'] / 1e6:,.1f} MB"
            fields["upload a round"] = f"{verdict['upload_bytes'] / 1e6:,.3f} MB"
        if "round_gas" in verdict:
            fields["gas a round"] = verdict["round_gas"]
        click.echo()
        print_fields(fields)
    for note in report["notes"]:
        click.echo(f"note: {printable(note)}")
