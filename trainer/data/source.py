"""A party's own file, and how it was saved. None of this is published."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field

from trainer.base.schema import Schema
from trainer.data.options import OPTIONS, DateOrder, DecimalMark


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _drop_time_zone(moment: datetime) -> datetime:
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
Moment = Annotated[datetime, BeforeValidator(_no_bare_number), AfterValidator(_drop_time_zone)]
MissingMarkers = Annotated[tuple[Text, ...], Field(max_length=100, description=OPTIONS["missing"].help)]


def _described(name: str, default: Any = None, **constraints: Any) -> Any:
    return Field(default, description=OPTIONS[name].help, **constraints)


class ReadingOptions(Schema):
    """How a file was saved, and which of its rows to use."""

    separator: Separator | None = _described("separator")
    decimal: DecimalMark | None = _described("decimal")
    date_order: DateOrder | None = _described("date_order")
    encoding: str | None = _described("encoding")
    header_row: int | None = _described("header_row", ge=1)
    sheet: Text | None = _described("sheet")
    missing: MissingMarkers = ()
    text: tuple[Text, ...] = _described("text", ())
    labels: Path | None = _described("labels")
    where: dict[str, Text] = _described("where", {})
    since: Moment | None = _described("since")
    until: Moment | None = _described("until")


class Source(ReadingOptions):
    """A data file with the options for reading it."""

    path: Path = Field(description="A table, an .npz or IDX file, or a folder of images by class.")

    @classmethod
    def from_options(cls, path: Path | str, options: Mapping[str, Any]) -> Self:
        """Validate a path and the reading options that the command line gave for it."""
        return cls.parse({**options, "path": path}, "the options")

    @property
    def is_table(self) -> bool:
        """Whether the path names a table, rather than arrays or a folder of images."""
        name = self.path.name.lower().removesuffix(".gz")
        return not (self.path.is_dir() or name.endswith((".npz", ".idx", "ubyte")))
