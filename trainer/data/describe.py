"""What a file holds, as `data check` reports it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from trainer.base.errors import InputError
from trainer.data.arrays import Arrays
from trainer.data.options import spell_option

if TYPE_CHECKING:
    from trainer.data.column import Column
    from trainer.data.table import Table

# Instruments and statistics offices write these for "no value", but only the file's owner can say so.
USUAL_MARKERS = (-99999, -9999, -999.9, -999, -200, -99.99, -99.9, -99, 999.9, 9999, 9999.9, 99999)


def describe(content: "Table | Arrays", *, strict: bool = True) -> dict[str, Any]:
    """Summarise a file: its number of rows, each column's kind and statistics, and notes on how it was read.

    An ambiguous or faulty column raises an error if `strict`, and otherwise gets the kind "unclear".
    """
    return _describe_arrays(content) if isinstance(content, Arrays) else _describe_table(content, strict)


def _describe_table(table: "Table", strict: bool) -> dict[str, Any]:
    columns, notes = [], table.notes
    suspects: dict[float, list[str]] = {}
    for column in table:
        try:
            columns.append({"name": column.name, "kind": column.kind} | _summarise_column(column, suspects))
        except InputError as error:
            if strict:
                raise
            columns.append({"name": column.name, "kind": "unclear", "missing": int(column.missing().sum())})
            notes.append(str(error))
    for marker, names in suspects.items():
        listed = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
        notes.append(
            f"{marker:g} lies far from the other values in {listed}; "
            f"if it means no value, set {spell_option('missing', str(marker))}"
        )
    return {"rows": len(table), "columns": columns, "notes": list(notes)}


def _describe_arrays(arrays: Arrays) -> dict[str, Any]:
    columns = [{"name": "x", "kind": "number", "shape": list(arrays.x.shape[1:])} | _summarise_numbers(arrays.x)]
    if (y := arrays.y) is not None and y.dtype.kind in "US":
        labels = y.astype(str)
        distinct = len(np.unique(labels[labels != ""]))
        columns.append({"name": "y", "kind": "text", "missing": int((labels == "").sum()), "distinct": distinct})
    elif y is not None:
        columns.append({"name": "y", "kind": "number"} | _summarise_numbers(y))
    return {"rows": len(arrays.x), "columns": columns, "notes": []}


def _summarise_column(column: "Column", suspects: dict[float, list[str]]) -> dict[str, Any]:
    """Return a column's statistics, and list it in `suspects` under any likely missing-value marker that it holds."""
    if column.kind == "number":
        values = column.numbers()
        figures = _summarise_numbers(values)
        for marker in USUAL_MARKERS:
            if marker in (figures.get("min"), figures.get("max")) and _stands_apart(values, marker):
                suspects.setdefault(marker, []).append(column.name)
        return figures
    if column.kind == "time":
        times = column.times()
        first, last = (str(time).removesuffix("T00:00:00") for time in (np.nanmin(times), np.nanmax(times)))
        return {"missing": int(np.isnat(times).sum()), "min": first, "max": last}
    if column.kind == "clock":
        return {"missing": int(np.isnan(column.times_of_day()).sum())}
    if column.kind == "empty":
        return {"missing": len(column.missing())}
    labels, codes = column.labels()
    used = np.flatnonzero(np.bincount(codes + 1)[1:])
    return {"missing": int((codes < 0).sum()), "distinct": len({labels[code] for code in used.tolist()})}


def _summarise_numbers(values: np.ndarray) -> dict[str, Any]:
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    if not known.size:
        return {"missing": values.size}
    low, high = float(known.min()), float(known.max())
    mean = known.mean(dtype=np.float64) if max(-low, high) < 1e290 else (known / known.size).sum()
    return {"missing": values.size - known.size, "mean": float(mean), "min": low, "max": high}


def _stands_apart(values: np.ndarray, marker: float) -> bool:
    others = values[np.isfinite(values) & (values != marker)]
    return bool(len(others) and np.abs(others - marker).min() > abs(marker) / 3)
