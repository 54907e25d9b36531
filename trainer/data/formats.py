"""A table's file as named columns of cells. Nothing is interpreted here but the layout."""

import csv
import gzip
import io
import zipfile
import zlib
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from trainer.data import layout, limits
from trainer.data.recipe import key
from trainer.data.source import Source, setting
from trainer.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


@dataclass(frozen=True)
class Cells:
    names: list[str]
    columns: list[pa.ChunkedArray]  # text, or numbers where the format stores them
    first_row: int  # the number that a spreadsheet would show beside the first cells
    separator: str = ""
    notes: tuple[str, ...] = ()


def read_cells(source: Source) -> Cells:
    suffix = source.path.suffix.lower()
    try:
        limits.check_unpacked(source.path, source.path.stat().st_size)
        return (_workbook if suffix in WORKBOOKS else _parquet if suffix in PARQUET else _delimited)(source)
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"cannot read {source.path}: {error.strerror}; check the path") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException, csv.Error) as error:
        raise _damaged(source.path, error) from None


def _damaged(path: Path, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0][:120]
    return InputError(f"cannot read {path} ({cause}); check that it is whole and that its name ends in its format")


def _delimited(source: Source) -> Cells:
    content, notes = _utf8(source)
    head = content[: layout.HEAD_BYTES].decode(errors="ignore")
    if "\0" in head:
        raise InputError(
            f"{source.path} is not text; end its name in its format, or set {setting('encoding', 'utf-16')}"
        )
    separator = source.separator or layout.find_separator(head)
    top = list(islice(layout.split(head, separator), (source.header_row or 0) + layout.HEAD_ROWS))
    header = layout.find_header(source, top)
    names = top[header]
    limits.check_table(source.path, content.count(b"\n") or content.count(b"\r"), len(names))
    irregular: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        irregular[row.number - 1] = row.text
        return "skip"

    keys = list(map(str, range(len(names))))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=max(2**20, 2**12 * len(keys))),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    if len(table) + len(irregular) < content.count(b"\n", 0, -1) + 1:
        _check_quotes(source, content, separator)
    if irregular:
        table = _put_back(source, table, irregular, separator, header)
    return Cells(names, table.slice(header + 1).columns, header + 2, separator, notes)


def _utf8(source: Source) -> tuple[bytes, tuple[str, ...]]:
    from charset_normalizer import from_bytes

    path = source.path
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        buffer = io.BytesIO()
        while block := file.read(2**20):
            buffer.write(block)
            limits.check_unpacked(path, buffer.tell())
    raw = buffer.getvalue()
    encoding = source.encoding
    if not encoding and (match := from_bytes(raw, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()):
        encoding = match.encoding
    try:
        text = raw.decode(encoding or "utf-8")
    except (UnicodeError, LookupError):
        raise InputError(
            f"{path} is not text in {source.encoding or 'UTF-8, UTF-16 or cp1252'}; "
            f"name its encoding, as in {setting('encoding', 'cp1251')}"
        ) from None
    guessed = encoding == "cp1252" and not source.encoding and not text.isascii()
    notes = (f"read as cp1252; if letters look wrong, set {setting('encoding', 'NAME')}",) if guessed else ()
    return raw if raw.isascii() and len(text) == len(raw) else text.lstrip("\ufeff").encode(), notes


def _check_quotes(source: Source, content: bytes, separator: str) -> None:
    """A cell spans lines. That is fine, unless it is a quote left open, which swallows the rows below."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for _ in reader:
            start = reader.line_num + 1
    except csv.Error:
        raise InputError(f"{source.path}, line {start}: a quoted cell is not closed; correct its quotes") from None


def _put_back(source: Source, table: pa.Table, irregular: dict[int, str], separator: str, header: int) -> pa.Table:
    """Rows of another length than the header's return to their places, padded with empty cells."""
    width, rows = table.num_columns, []
    for place, line in irregular.items():
        cells = next(layout.split(line, separator), []) if place > header and not line.startswith("#") else []
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{source.path}, row {place + 1}: {len(cells)} cells under {width} names; quote cells that hold "
                f"{separator!r}, or set {setting('separator', ';')} or {setting('header_row', 'N')}"
            )
        rows.append(cells[:width] + [""] * (width - len(cells)))
    padded = pa.table([pa.array(column, pa.string()) for column in zip(*rows, strict=True)], schema=table.schema)
    odd = np.zeros(len(table) + len(rows), bool)
    odd[list(irregular)] = True
    order = np.where(odd, len(table) + np.cumsum(odd), np.cumsum(~odd)) - 1
    return pa.concat_tables([table, padded]).take(order)


def _parquet(source: Source) -> Cells:
    import pyarrow.parquet

    with source.path.open("rb") as handle:  # given a name, the library would take some for addresses
        about = pyarrow.parquet.read_metadata(handle)
        limits.check_table(source.path, about.num_rows, about.num_columns)
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        limits.check_unpacked(source.path, size)
        flat = [column.name for column in about.schema if column.physical_type == "BYTE_ARRAY"]
        table = pyarrow.parquet.ParquetFile(handle, read_dictionary=flat).read()
    if nested := [field.name for field in table.schema if pa.types.is_nested(field.type)]:
        raise InputError(f"{source.path}: the column {nested[0]!r} holds lists or records; flatten or remove it")
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return Cells(names, [_stored(column) for column in table.columns], 1)


def _stored(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    if pa.types.is_dictionary(kind):  # stays packed: one long text in every row would unpack to any size
        return column.cast(pa.dictionary(pa.int32(), pa.string()))
    return column if pa.types.is_integer(kind) or pa.types.is_floating(kind) else column.cast(pa.string())


def _workbook(source: Source) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    path = source.path
    if path.suffix.lower() != ".xls":
        limits.check_archive(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            if source.sheet:
                wanted = [sheet.name for sheet in sheets if key(sheet.name) == key(source.sheet)]
            else:
                wanted = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            filled = [sheet for sheet in map(book.get_sheet_by_name, wanted) if sheet.height]
    except CalamineError as error:
        raise _damaged(path, error) from None
    if len(filled) != 1:
        listed = ", ".join(sheet.name for sheet in sheets)
        raise InputError(f"{path} has the sheets {listed}; choose one with rows by {setting('sheet', 'NAME')}")
    limits.check_table(path, filled[0].total_height + 1, filled[0].total_width + 1)
    rows = filled[0].to_python(skip_empty_area=False)
    top = [list(map(_spell, row)) for row in rows[: (source.header_row or 0) + layout.HEAD_ROWS]]
    header = layout.find_header(source, top)
    columns = [_sheet_column(column[1:]) for column in zip(*rows[header:], strict=True)]
    return Cells(top[header], columns, header + 2)


def _sheet_column(cells: tuple[Any, ...]) -> pa.ChunkedArray:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.chunked_array([[None if cell == "" else float(cell) for cell in cells]], pa.float64())
    return pa.chunked_array([list(map(_spell, cells))], pa.string())


def _spell(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = str(cell).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and "e" not in text else text  # or 1.234 could pass for thousands
