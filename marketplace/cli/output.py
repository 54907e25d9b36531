"""Tables, JSON and CSV for the terminal. Text from other users cannot act as an escape code or a formula."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import click

from trainer.base.errors import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(result: Any) -> None:
    """Print indented JSON. Values that JSON has no type for become strings."""
    click.echo(json.dumps(result, indent=2, default=str))


def print_fields(fields: Mapping[str, object], *, err: bool = False) -> None:
    """Print one name and value a line, aligned, to standard error if `err`."""
    width = max(map(len, fields))
    for name, value in fields.items():
        click.echo(f"{name:<{width}}  {_cell(value)}", err=err)


def print_table(rows: Sequence[Mapping[str, object]], *, err: bool = False) -> None:
    """Print aligned columns under the rows' keys, with numbers to the right. With no rows, print nothing."""
    if not rows:
        return
    lines = [
        [printable(name).replace("_", " ") for name in rows[0]],
        *([_cell(v) for v in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    numeric = [any(isinstance(row[name], int | float | Decimal) for row in rows) for name in rows[0]]
    for line in lines:
        cells = (c.rjust(w) if right else c.ljust(w) for c, w, right in zip(line, widths, numeric, strict=True))
        click.echo("  ".join(cells).rstrip(), err=err)


def print_csv(rows: Sequence[Mapping[str, object]]) -> None:
    """Print the rows under their keys. Text that a spreadsheet would run as a formula gets a leading quote."""
    if rows:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_no_formula, rows[0]))
        writer.writerows(map(_no_formula, row.values()) for row in rows)


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4f}" if 1e-3 <= abs(value) < 1e6 or value == 0 else f"{value:.3g}"
        case Decimal():
            return f"{value:,f}"
    return printable(value)


def _no_formula(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def print_notes(notes: Iterable[str]) -> None:
    """Print each note on standard error."""
    for note in notes:
        click.echo(printable(f"note: {note}"), err=True)
