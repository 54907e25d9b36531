"""A table's file as named columns of cells. Nothing is interpreted here but the layout."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from itertools import islice
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv

from trainer.base.errors import InputError
from trainer.data import layout, limits
from trainer.data.layout import Cells
from trainer.data.options import spell_option
from trainer.data.source import Source

WORKBOOKS = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
OTHER_FORMATS = (".xls", ".ods", ".json", ".jsonl", ".xml", ".html", ".npy", ".pkl", ".pt", ".zip", ".bz2", ".xz")
FORMATS = "CSV or TSV (also as .gz), .xlsx, .parquet, .npz, IDX or a folder of images"
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
FOREIGN = re.compile(r"[^\x00-\x7f]\w{0,20}")
GARBLED = re.compile(r"[^\x00-\x7f]{4,20}")  # no language that cp1252 serves has four such letters in a row
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile, pa.ArrowException, csv.Error)


def read_cells(source: Source) -> Cells:
    path = source.path
    suffix = path.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise InputError(f"{path}: {suffix} files are not read; save it as {FORMATS}")
    try:
        limits.check_unpacked(path, path.stat().st_size)
        if suffix in WORKBOOKS:
            from trainer.data.workbook import read_workbook

            return read_workbook(source)
        return (_parquet if suffix in PARQUET else _delimited)(source)
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except DAMAGE as error:
        cause = str(error).partition("\n")[0][:120]
        raise InputError(f"cannot read {path} ({cause}); check that it is whole and is named by its format") from None


def _delimited(source: Source) -> Cells:
    content, notes = _utf8(source)
    head = content[: layout.HEAD_BYTES].decode(errors="ignore")
    if "\0" in head:
        raise InputError(f"{source.path} holds NUL bytes, so it is not a text table; save it as {FORMATS}")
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
        table = _put_back(source, table, irregular, separator, header, notes)
    return Cells(names, table.slice(header + 1).columns, header + 2, separator, tuple(notes))


def _utf8(source: Source) -> tuple[bytes, list[str]]:
    path = source.path
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        buffer = io.BytesIO()
        while block := file.read(2**20):
            buffer.write(block)
            limits.check_unpacked(path, buffer.tell())
    raw = buffer.getvalue()
    encoding = source.encoding or chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=ENCODINGS)["encoding"]
    cure = f"name its encoding, as in {spell_option('encoding', 'cp1251')}"
    try:
        text = raw.decode(encoding or "utf-8")
    except (UnicodeError, LookupError):
        tried = source.encoding or "UTF-8, UTF-16 or cp1252"
        raise InputError(f"{path} is not text in {tried}; save it as {FORMATS}, or {cure}") from None
    notes = []
    if encoding == "Windows-1252" and not source.encoding and (word := FOREIGN.search(text)):
        if garbled := GARBLED.search(text):
            raise InputError(f"{path} is not UTF-8, and gives {garbled[0]!r} in cp1252; {cure}")
        notes.append(f"read as cp1252; if {word[0]!r} is not what the file says, {cure}")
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


def _put_back(
    source: Source, table: pa.Table, irregular: dict[int, str], separator: str, header: int, notes: list[str]
) -> pa.Table:
    """Rows of another length than the header's return to their places, padded with empty cells."""
    width, rows, short, comments = table.num_columns, [], [], []
    for place, line in irregular.items():
        cells = next(layout.split(line, separator), []) if place > header else []
        if cells and line.startswith("#"):
            comments.append(place + 1)
            cells = []
        elif len(cells) < width and any(map(str.strip, cells[1:])):
            short.append(place + 1)
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{source.path}, row {place + 1}: {len(cells)} cells under {width} names; quote cells that hold "
                f"{separator!r}, or set {spell_option('separator', ';')} or {spell_option('header_row', 'N')}"
            )
        rows.append(cells[:width] + [""] * (width - len(cells)))
    for places, what in ((short, "end early, and lack their last cells"), (comments, "are left out as comments")):
        notes += [f"{len(places):,} rows {what} (the first is row {first})" for first in places[:1]]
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
        table = pyarrow.parquet.ParquetFile(handle, read_dictionary=flat).read(use_threads=False)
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
