"""The table in an xlsx workbook."""

import string
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, iterparse

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from trainer.base.errors import InputError
from trainer.data import layout, limits
from trainer.data.layout import Cells
from trainer.data.options import spell_option
from trainer.data.recipe import name_key
from trainer.data.source import Source

MAX_SHEET_CELLS = 2**25
MAX_TEXT_BYTES = 2**33  # if every cell of text were as long as the longest


def read_workbook(source: Source) -> Cells:
    """Read the cells below the header of the sheet that holds the table."""
    limits.check_archive(source.path)
    try:
        _check_extent(source.path)
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, notes = _choose_sheet(source, book)
    except (CalamineError, ParseError) as error:
        raise ValueError(error) from None
    limits.check_table(source.path, sheet.total_height + 1, sheet.total_width + 1)
    rows = sheet.to_python(skip_empty_area=False)
    top = [list(map(_as_text, row)) for row in rows[: (source.header_row or 0) + layout.HEAD_ROWS]]
    header = layout.find_header(source, top)
    columns = [_column(column[1:]) for column in zip(*rows[header:], strict=True)]
    return Cells(top[header], columns, header + 2, notes=notes)


def _check_extent(path: Path) -> None:
    """Refuse a workbook that would fill the memory, before calamine loads it.

    calamine allocates every cell between a sheet's corners, and copies a shared text into each cell that uses it.
    """
    longest_text = shared_cells = 0
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.lower().endswith("sharedstrings.xml"):
                texts = ("".join(item.itertext()) for item in _elements(archive, name, "si"))
                longest_text = max((len(text.encode()) for text in texts), default=0)
            elif "worksheets/" in name.lower() and name.lower().endswith(".xml"):
                height = width = 0
                for row in _elements(archive, name, "row"):
                    height, width = max(height, int(row.get("r", height + 1))), max(width, len(row))
                    for cell in row:
                        row_number, column_number = _position(cell.get("r", "A1"))
                        height, width = max(height, row_number), max(width, column_number)
                        shared_cells += cell.get("t") == "s"
                    if height * width > MAX_SHEET_CELLS:
                        raise InputError(
                            f"a sheet of {path} spans over {MAX_SHEET_CELLS:,} cells; "
                            "delete stray cells far from the table, or save it as CSV"
                        )
    if longest_text * shared_cells > MAX_TEXT_BYTES:
        raise InputError(f"{path} may unpack to over {MAX_TEXT_BYTES // 2**30} GiB of text; save it as CSV")


def _elements(archive: zipfile.ZipFile, name: str, tag: str) -> Iterator[Element]:
    """Yield the elements with this tag from an XML file of the archive, freeing each after use."""
    with archive.open(name) as file:
        for _, element in iterparse(file):
            if element.tag.rpartition("}")[2] == tag:
                yield element
                element.clear()


def _position(reference: str) -> tuple[int, int]:
    """Return the row and column numbers of a cell reference: AB12 gives (12, 28)."""
    letters, column = reference.rstrip(string.digits), 0
    for letter in letters.upper():
        column = 26 * column + string.ascii_uppercase.index(letter) + 1
    return int(reference[len(letters) :]), column


def _choose_sheet(source: Source, book: CalamineWorkbook) -> tuple[CalamineSheet, tuple[str, ...]]:
    """The sheet that was named, or else the only visible one that holds a table."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if source.sheet:
        wanted = [sheet.name for sheet in sheets if name_key(sheet.name) == name_key(source.sheet)]
    else:
        wanted = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    filled = [sheet for name in wanted if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height]
    if not filled and not source.sheet:
        raise InputError(f"{source.path} is empty; name a file with a header and rows")
    tables = [sheet for sheet in filled if len(filled) == 1 or min(sheet.height, sheet.width) > 1]
    if len(tables) != 1:
        listed = ", ".join(sheet.name for sheet in sheets)
        raise InputError(f"{source.path} has the sheets {listed}; choose one with {spell_option('sheet', 'NAME')}")
    return tables[0], (f"read the sheet {tables[0].name!r}, the only one with a table",) * (len(filled) > 1)


def _column(cells: tuple[Any, ...]) -> pa.ChunkedArray:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.chunked_array([[None if cell == "" else float(cell) for cell in cells]], pa.float64())
    return pa.chunked_array([list(map(_as_text, cells))], pa.string())


def _as_text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = str(cell).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.2340 cannot be taken for thousands
