"""The options that say how a data file was saved, described once for task files, policies and the command line.

`source.ReadingOptions` validates them. They are described here so that `--help` need not import pydantic.
"""

import json
import shlex
from typing import Literal, NamedTuple, get_args

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]


class Option(NamedTuple):
    """One option's help text and the form of its value."""

    help: str
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    integer: bool = False
    repeatable: bool = False


OPTIONS = {
    "separator": Option("The character between cells, or tab. Detected if left out.", "CHAR"),
    "decimal": Option("The decimal mark, for files where 1,234 is ambiguous.", choices=get_args(DecimalMark)),
    "date_order": Option("For files where 03/04/2021 is ambiguous.", choices=get_args(DateOrder)),
    "encoding": Option("The encoding of a text file that is not in UTF-8, UTF-16 with a BOM, or cp1252.", "NAME"),
    "header_row": Option("The row that names the columns, from 1. Detected if left out.", "N", integer=True),
    "sheet": Option("The sheet to read, in a workbook that has several.", "NAME"),
    "missing": Option("Cells that mean no value besides empty and NA, such as -200.", "CELL", repeatable=True),
    "text": Option("Columns to keep as text, whatever they look like.", "COLUMN", repeatable=True),
    "labels": Option("The label file of IDX images, if it is not beside them under the usual name.", "FILE"),
    "where": Option("Use only rows with this value in this column.", "COLUMN=VALUE", repeatable=True),
    "since": Option("Use this file's rows from this date on.", "DATE"),
    "until": Option("Use this file's rows whose target lies before this date.", "DATE"),
}


def flag(name: str) -> str:
    """Return an option's name on the command line, such as `--date-order`."""
    return f"--{name.replace('_', '-')}"


def spell_option(name: str, value: str) -> str:
    """Spell an option both ways for a message, as in `date_order = "dmy" (--date-order dmy)`."""
    in_file = value if OPTIONS[name].integer else json.dumps(value, ensure_ascii=False)
    if OPTIONS[name].repeatable:
        in_file = f"[{in_file}]"
    return f"{name} = {in_file} ({flag(name)} {shlex.quote(' '.join(value.splitlines()))})"
