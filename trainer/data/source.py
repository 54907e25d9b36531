"""A party's own file, and how it was saved. None of this is published."""

import json
import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from trainer.base.schema import Schema


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _clock_time(moment: datetime) -> datetime:
    return moment.replace(tzinfo=None)


def _no_bare_number(value: Any) -> Any:
    if str(value).replace(".", "").isdigit():  # pydantic would take 2016 as seconds since 1970
        raise ValueError("write a whole date, such as 2016-03-01")
    return value


def _one_character(name: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(name, name)
    if len(character) != 1 or not character.isascii() or character in '"\r\n\0':
        raise ValueError("give one plain character, or tab")
    return character


Separator = Annotated[str, AfterValidator(_one_character)]
Text = Annotated[str, BeforeValidator(_as_text), Field(max_length=200)]
Moment = Annotated[datetime, BeforeValidator(_no_bare_number), AfterValidator(_clock_time)]


class Reading(Schema):
    separator: Separator | None = Field(None, description="Between cells: a character, or tab. Found if left out.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, for files where 1,234 is unclear.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(None, description="For files where 03/04/2021 is unclear.")
    encoding: str | None = Field(None, description="Of a text file that is not in UTF-8, UTF-16 or cp1252.")
    header_row: int | None = Field(None, ge=1, description="The line that names the columns. Found if left out.")
    sheet: Text | None = Field(None, description="The sheet of a workbook that has several.")
    missing: tuple[Text, ...] = Field((), max_length=100, description="Cells that mean no value, besides empty and NA.")
    text: tuple[Text, ...] = Field((), description="Columns to keep as text, whatever they look like.")
    labels: Path | None = Field(None, description="The labels of IDX images, if not beside them by the usual name.")
    where: dict[str, Text] = Field({}, description="Use only rows with this value in this column.")
    since: Moment | None = Field(None, description="Use this file's rows from this date on.")
    until: Moment | None = Field(None, description="Use this file's rows whose target lies before this date.")


class Source(Reading):
    path: Path = Field(description="A table, an .npz or IDX file, or a folder of images by class.")

    @property
    def is_table(self) -> bool:
        name = self.path.name.lower().removesuffix(".gz")
        return not (self.path.is_dir() or name.endswith((".npz", ".idx", "ubyte")))


def setting(name: str, value: str) -> str:
    """A cure for a message, as a task or policy file and as the command line spell it."""
    quoted = json.dumps(value, ensure_ascii=False)
    in_file = f"[{quoted}]" if name in ("missing", "text") else value if name == "header_row" else quoted
    return f"{name} = {in_file} (--{name.replace('_', '-')} {shlex.quote(' '.join(value.splitlines()))})"
