"""Numbers as people write them: either decimal mark, grouped thousands, signs, currencies and per cent."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

UNITS = "%$€£¥₹"
UNIT = f"[{UNITS}]"
PER_CENT = 1
DOUBTFUL = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # a fraction or a thousand


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def bare(cells: pa.Array) -> pa.Array:
    """Without units, with plain signs, and with a space for any mark that only ever groups digits."""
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
    """Each cell's currency or per cent sign, as its place in UNITS from 1, or 0."""
    found = np.zeros(len(cells), np.int8)
    for place, unit in enumerate(UNITS if matches(cells, UNIT).any() else "", 1):
        found[matches(cells, f"[{unit}]")] = place
    return found


def fits(cells: pa.Array, decimal: str) -> np.ndarray:
    """Which `bare` cells are numbers under this decimal mark."""
    group = "," if decimal == "." else r"\."
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[ {group}]\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return matches(cells, rf"^[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$")


def values(cells: pa.Array, decimal: str) -> np.ndarray:
    """Of cells that fit."""
    for mark, plain in ((" ", ""), ("," if decimal == "." else ".", ""), (",", ".")):
        cells = pc.replace_substring(cells, mark, plain)
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def proofs(cells: pa.Array) -> set[str]:
    """The decimal marks that some cell cannot be read without."""
    point, comma = fits(cells, "."), fits(cells, ",")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}
