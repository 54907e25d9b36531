"""Options that say how a data file was saved, for every command that reads one."""

import functools
from collections.abc import Callable
from typing import Any

import click

# Spelt out here so that --help need not import the settings.
OPTIONS: dict[str, dict[str, Any]] = {
    "separator": {"metavar": "CHAR", "help": "Between cells: a character, or tab. Found if left out."},
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark, where 1,234 is unclear."},
    "date_order": {"type": click.Choice(["dmy", "mdy", "ymd"]), "help": "Where 03/04/2021 is unclear."},
    "encoding": {"metavar": "NAME", "help": "Of a text file that is not in UTF-8, UTF-16 or cp1252."},
    "header_row": {"type": int, "metavar": "N", "help": "The row that names the columns. Found if left out."},
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook that has several."},
    "missing": {"multiple": True, "metavar": "CELL", "help": "A cell that means no value, such as -200. Repeatable."},
    "text": {"multiple": True, "metavar": "COLUMN", "help": "A column to keep as text. Repeatable."},
    "labels": {"metavar": "FILE", "help": "The labels of IDX images, if not beside them by the usual name."},
    "where": {"multiple": True, "metavar": "COLUMN=VALUE", "help": "Use only rows with this value. Repeatable."},
    "since": {"metavar": "DATE", "help": "Use rows from this date on."},
    "until": {"metavar": "DATE", "help": "Use rows whose target lies before this date."},
}


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `reading` to the command: the fields of trainer.data.source.Reading that were given."""

    @functools.wraps(command)
    def gathered(*args: Any, **options: Any) -> Any:
        given = {name: options.pop(name) for name in OPTIONS}
        reading = {name: value for name, value in given.items() if value not in (None, ())}
        if "where" in reading:
            if not all("=" in pair for pair in reading["where"]):
                raise click.UsageError("--where takes COLUMN=VALUE.", click.get_current_context())
            reading["where"] = dict(pair.split("=", 1) for pair in reading["where"])
        return command(*args, reading=reading, **options)

    for name, settings in reversed(OPTIONS.items()):
        click.option(f"--{name.replace('_', '-')}", **settings)(gathered)
    return gathered
