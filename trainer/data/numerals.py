"""Numbers as people write them: either decimal mark, grouped thousands, signs, currencies and per cent."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

UNITS = "%$€£¥₹"
UNIT = f"[{UNITS}]"
PER_CENT = 1  # what `units` gives for %
AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1.234 or 1,234: the mark may start a fraction or group thousands


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells in which the regular expression is found."""
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def normalise(cells: pa.Array) -> pa.Array:
    """Remove units, write every negative with a leading minus, and turn apostrophes and odd spaces into spaces."""
    if not matches(cells, r"[^-+\d.,]|-$").any():
        return cells
    for pattern, plain in (
        (r"[\x{a0}\x{202f}\x{2009}'\x{2019}]", " "),
        (r"[\x{2212}\x{2013}]", "-"),
        (rf"^ *([-+(]?) *{UNIT} *| *{UNIT}(\)?)$", r"\1\2"),
        (r"^\(([\d., ]+)\)$|^([\d., ]+)-$", r"-\1\2"),
        (r"^ +", ""),
    ):
        cells = pc.replace_substring_regex(cells, pattern, plain)
    return cells


def units(cells: pa.Array) -> np.ndarray:
    """Return each cell's currency or per cent sign as its position in UNITS, from 1, or 0 if it has none."""
    found = np.zeros(len(cells), np.int8)
    for place, unit in enumerate(UNITS if matches(cells, UNIT).any() else "", 1):
        found[matches(cells, f"[{unit}]")] = place
    return found


def is_number(cells: pa.Array, decimal: str) -> np.ndarray:
    """Return a mask of the normalised cells that are numbers under this decimal mark."""
    group = "," if decimal == "." else r"\."
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[ {group}]\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return matches(cells, rf"^[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$")


def parse(cells: pa.Array, decimal: str) -> np.ndarray:
    """Convert cells that pass `is_number` to float64."""
    for mark, plain in ((" ", ""), ("," if decimal == "." else ".", ""), (",", ".")):
        cells = pc.replace_substring(cells, mark, plain)
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def proven_marks(cells: pa.Array) -> set[str]:
    """Return each decimal mark that some cell needs: 0,5 proves the comma, while 1,234 proves neither."""
    point, comma = is_number(cells, "."), is_number(cells, ",")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}
