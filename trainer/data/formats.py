"""Reading a table's file into named columns of cells. `column` parses the cells as numbers or times."""

import csv
import gzip
import io
import zipfile
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

import ftfy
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
READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
    csv.Error,
)


def read_cells(source: Source) -> Cells:
    """Read a delimited text file, a workbook or a Parquet file, as its extension says."""
    path = source.path
    suffix = path.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise InputError(f"{path}: {suffix} files are not read; save it as {FORMATS}")
    try:
        limits.check_unpacked(path, path.stat().st_size)
        if suffix in WORKBOOKS:
            from trainer.data.workbook import read_workbook

            return read_workbook(source)
        return (_read_parquet if suffix in PARQUET else _read_delimited)(source)
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except READ_ERRORS as error:
        cause = str(error).partition("\n")[0][:120]
        raise InputError(
            f"cannot read {path} ({cause}); check that it is whole and that its extension matches its format"
        ) from None


def _read_delimited(source: Source) -> Cells:
    content, notes = _read_as_utf8(source)
    head = content[: layout.HEAD_BYTES].decode(errors="ignore")
    if "\0" in head:
        raise InputError(
            f"{source.path} holds NUL bytes; save it as {FORMATS}, or if it is text, name its encoding, "
            f"as in {spell_option('encoding', 'utf-16-le')}"
        )
    separator = source.separator or layout.find_separator(head)
    top = list(islice(layout.split_rows(head, separator), (source.header_row or 0) + layout.HEAD_ROWS))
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
    # Fewer rows than lines means that a quoted cell spans lines.
    if len(table) + len(irregular) < content.count(b"\n", 0, -1) + 1:
        _check_quotes(source, content, separator)
    if irregular:
        table = _restore_irregular_rows(source, table, irregular, separator, header, notes)
    return Cells(names, table.slice(header + 1).columns, header + 2, separator, tuple(notes))


def _read_bytes(path: Path) -> bytes:
    """Read a file, unpacking it if it is gzipped, and stop as soon as it passes the size limits."""
    buffer = io.BytesIO()
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        while block := file.read(2**20):
            buffer.write(block)
            limits.check_unpacked(path, buffer.tell())
    return buffer.getvalue()


def _read_as_utf8(source: Source) -> tuple[bytes, list[str]]:
    """Return the file's text in UTF-8, which pyarrow takes, and a note if its encoding had to be assumed."""
    raw = _read_bytes(source.path)
    cure = f"name its encoding, as in {spell_option('encoding', 'cp1251')}"
    try:
        # Statistical detectors misread many Western tables, which have too few accented letters to go by.
        text, encoding = (raw.decode(source.encoding), source.encoding) if source.encoding else ftfy.guess_bytes(raw)
    except (UnicodeError, LookupError):
        tried = source.encoding or "UTF-16"
        raise InputError(f"{source.path} is not text in {tried}; save it as {FORMATS}, or {cure}") from None
    assumed = not (source.encoding or encoding.startswith("utf"))
    notes = [f"read as {encoding.removeprefix('sloppy-')}; if its letters look wrong, {cure}"] if assumed else []
    return text.lstrip("\ufeff").encode(), notes


def _check_quotes(source: Source, content: bytes, separator: str) -> None:
    """Refuse a quote that is never closed, since it would swallow the rows below it."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for _ in reader:
            start = reader.line_num + 1
    except csv.Error:
        raise InputError(f"{source.path}, line {start}: a quoted cell is not closed; correct its quotes") from None


def _restore_irregular_rows(
    source: Source, table: pa.Table, irregular: dict[int, str], separator: str, header: int, notes: list[str]
) -> pa.Table:
    """Put back the rows that pyarrow skipped for their length, padded with empty cells. Refuse surplus cells."""
    width, rows, short, comments = table.num_columns, [], [], []
    for place, line in irregular.items():
        cells = next(layout.split_rows(line, separator), []) if place > header else []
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


def _read_parquet(source: Source) -> Cells:
    import pyarrow.parquet

    with source.path.open("rb") as handle:  # given a name, pyarrow could take it for a URL
        metadata = pyarrow.parquet.read_metadata(handle)
        limits.check_table(source.path, metadata.num_rows, metadata.num_columns)
        size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        limits.check_unpacked(source.path, size)
        flat = [column.name for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
        table = pyarrow.parquet.ParquetFile(handle, read_dictionary=flat).read(use_threads=False)
    if nested := [field.name for field in table.schema if pa.types.is_nested(field.type)]:
        raise InputError(f"{source.path}: the column {nested[0]!r} holds lists or records; flatten or remove it")
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return Cells(names, [_as_numbers_or_text(column) for column in table.columns], 1)


def _as_numbers_or_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    if pa.types.is_dictionary(kind):  # kept encoded: a long text copied to every row could fill the memory
        return column.cast(pa.dictionary(pa.int32(), pa.string()))
    return column if pa.types.is_integer(kind) or pa.types.is_floating(kind) else column.cast(pa.string())
