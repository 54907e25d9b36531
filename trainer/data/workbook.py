"""The table in an xlsx workbook."""

import re
import zipfile
from pathlib import Path
from typing import Any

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
    limits.check_archive(source.path)
    _check_extent(source.path)
    try:
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, notes = _choose(source, book)
    except CalamineError as error:
        raise ValueError(error) from None
    limits.check_table(source.path, sheet.total_height + 1, sheet.total_width + 1)
    rows = sheet.to_python(skip_empty_area=False)
    top = [list(map(_spell, row)) for row in rows[: (source.header_row or 0) + layout.HEAD_ROWS]]
    header = layout.find_header(source, top)
    columns = [_column(column[1:]) for column in zip(*rows[header:], strict=True)]
    return Cells(top[header], columns, header + 2, notes=notes)


def _check_extent(path: Path) -> None:
    """The library lays out a sheet whole and copies shared text to each cell: a small file could take any memory."""
    longest = shared = 0
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.lower().endswith("sharedstrings.xml"):
                longest = max(map(len, re.split(rb"</(?:\w+:)?si>", archive.read(name))))
            elif "worksheets/" in name.lower():
                xml = archive.read(name)
                shared += xml.count(b't="s"')
                rows = max(map(int, re.findall(rb"""r=["'][A-Za-z]*(\d{4,18})""", xml)), default=1000)
                letters = {found.upper() for found in re.findall(rb"""r=["']([A-Za-z]{2,8})\d""", xml)}
                widths = (sum((code - 64) * 26**place for place, code in enumerate(each[::-1])) for each in letters)
                if rows * max(widths, default=26) > MAX_SHEET_CELLS:
                    raise InputError(
                        f"a sheet of {path} spans over {MAX_SHEET_CELLS:,} cells; "
                        "delete stray cells far from the table, or save it as CSV"
                    )
    if longest * shared > MAX_TEXT_BYTES:
        raise InputError(f"{path} may unpack to over {MAX_TEXT_BYTES // 2**30} GiB of text; save it as CSV")


def _choose(source: Source, book: CalamineWorkbook) -> tuple[CalamineSheet, tuple[str, ...]]:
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
    return pa.chunked_array([list(map(_spell, cells))], pa.string())


def _spell(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = str(cell).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and "e" not in text else text  # or 1.234 could pass for thousands
