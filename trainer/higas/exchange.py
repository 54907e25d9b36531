"""The two encrypted steps between a company and a station, in fixed point. The company holds both keys.

1. The company sends two probes: its own forecast and its usage. The station multiplies them by its columns, which gives
   their correlations.

2. The company sends coefficients. The station multiplies them by its rows, which gives a partial prediction for each
   time.
"""

import math

import numpy as np

from trainer.higas.cipher import PUBLIC_BYTES, EncryptedVector, KeyPair, reply_bytes, vector_bytes
from trainer.higas.station_data import WIDTH

PROBES = 2
COLUMN_GROUPS = 2
ROW_GROUPS = 1021  # a prime, so that regular times spread evenly over the places of a reply
UNIT = 2**17  # the norm of a probe and of a column, in fixed point
COEFFICIENTS, CELL = 2**15, 2**11  # the fixed-point scales of a coefficient and of a cell
LONGEST_ROW = 505  # a longer row is scaled down; a fitted row's norm is at most the square root of MAX_ROWS
COEFFICIENT_BYTES = PUBLIC_BYTES + vector_bytes(WIDTH, ROW_GROUPS)


def probe_bytes(rows: int) -> int:
    """The size of what `seal_probes` returns for this many rows."""
    return PUBLIC_BYTES + PROBES * vector_bytes(rows, COLUMN_GROUPS)


def product_bytes(columns: int) -> int:
    """The size of what `multiply_probes` returns for this many columns."""
    return PROBES * reply_bytes(columns, COLUMN_GROUPS)


def partial_bytes(due: np.ndarray) -> int:
    """The size of the encrypted partial predictions for these times."""
    return reply_bytes(_places(due).max() + 1, ROW_GROUPS)


def seal_probes(secret: KeyPair, probes: np.ndarray) -> bytes:
    """The company encrypts its probes, which must each have norm 1, and adds its public key."""
    return secret.public + b"".join(secret.encrypt(np.rint(probe * UNIT), COLUMN_GROUPS) for probe in probes)


def multiply_probes(sealed: bytes, columns: np.ndarray) -> bytes:
    """The station multiplies the encrypted probes by its columns, which must each have variance 1."""
    size, fixed = vector_bytes(len(columns), COLUMN_GROUPS), np.rint(columns * (UNIT / math.sqrt(len(columns))))
    probes = (sealed[start : start + size] for start in range(PUBLIC_BYTES, len(sealed), size))
    return b"".join(EncryptedVector(sealed[:PUBLIC_BYTES], probe, COLUMN_GROUPS).times(fixed) for probe in probes)


def open_products(secret: KeyPair, reply: bytes, columns: int) -> np.ndarray:
    """The company decrypts the correlations, as an array of (probes, columns)."""
    return secret.decrypt(reply, COLUMN_GROUPS).reshape(PROBES, -1)[:, :columns] / UNIT**2


def seal_coefficients(secret: KeyPair, coefficients: np.ndarray) -> bytes:
    """The company encrypts its coefficients, which must have norm 1, and adds its public key."""
    fixed = np.rint(np.pad(coefficients, (0, WIDTH - len(coefficients))) * COEFFICIENTS)
    return secret.public + secret.encrypt(fixed, ROW_GROUPS)


class EncryptedCoefficients:
    """The company's coefficients as the station holds them: it can apply them, and cannot read them."""

    def __init__(self, sealed: bytes) -> None:
        self._vector = EncryptedVector(sealed[:PUBLIC_BYTES], sealed[PUBLIC_BYTES:], ROW_GROUPS)

    def apply(self, due: np.ndarray, rows: np.ndarray) -> bytes:
        """Return the encrypted partial prediction of each row. `due` has the rows' times."""
        lengths, places = np.linalg.norm(rows, axis=1, keepdims=True), _places(due)
        placed = np.zeros((WIDTH, places.max() + 1), np.int32)
        placed[: rows.shape[1], places] = np.rint(rows * (CELL / np.maximum(lengths / LONGEST_ROW, 1))).T
        return self._vector.times(placed)


def open_partials(secret: KeyPair, reply: bytes, due: np.ndarray) -> np.ndarray:
    """The company decrypts one partial prediction for each time."""
    return secret.decrypt(reply, ROW_GROUPS)[_places(due)] / (COEFFICIENTS * CELL)


def _places(due: np.ndarray) -> np.ndarray:
    """Each time's position in a reply.

    A time always falls in the same group of slots. Otherwise a company could encrypt other coefficients in each group,
    and learn more of a row by asking for it in several.
    """
    groups = due.astype(np.int64) % ROW_GROUPS
    order = np.argsort(groups, kind="stable")
    turns = np.empty_like(groups)
    turns[order] = np.arange(len(due)) - np.searchsorted(groups[order], groups[order])
    return turns * ROW_GROUPS + groups
