"""The two encrypted steps between a company and a station, in fixed point. The company holds both keys.

1. The company's two probes meet the station's columns, which gives their correlations.
2. The company's coefficients meet the station's rows, which gives a partial prediction for each time.
"""

import math

import numpy as np

from trainer.higas.cipher import PUBLIC_BYTES, EncryptedVector, KeyPair, reply_bytes, vector_bytes
from trainer.higas.station_data import WIDTH

PROBES = 2
COLUMN_GROUPS = 2
ROW_GROUPS = 1021  # a prime, so that regular times spread evenly over the places of a reply
UNIT = 2**17  # the length of a probe and of a column
COEFFICIENTS, CELL = 2**15, 2**11
LONGEST_ROW = 505  # no row that the basis was fitted to is longer than the root of their number
COEFFICIENT_BYTES = PUBLIC_BYTES + vector_bytes(WIDTH, ROW_GROUPS)


def probe_bytes(rows: int) -> int:
    return PUBLIC_BYTES + PROBES * vector_bytes(rows, COLUMN_GROUPS)


def product_bytes(columns: int) -> int:
    return PROBES * reply_bytes(columns, COLUMN_GROUPS)


def partial_bytes(due: np.ndarray) -> int:
    return reply_bytes(_places(due).max() + 1, ROW_GROUPS)


def seal_probes(secret: KeyPair, probes: np.ndarray) -> bytes:
    """Each probe has length 1."""
    return secret.public + b"".join(secret.encrypt(np.rint(probe * UNIT), COLUMN_GROUPS) for probe in probes)


def multiply_probes(sealed: bytes, columns: np.ndarray) -> bytes:
    """Each column has variance 1."""
    size, fixed = vector_bytes(len(columns), COLUMN_GROUPS), np.rint(columns * (UNIT / math.sqrt(len(columns))))
    probes = (sealed[start : start + size] for start in range(PUBLIC_BYTES, len(sealed), size))
    return b"".join(EncryptedVector(sealed[:PUBLIC_BYTES], probe, COLUMN_GROUPS).times(fixed) for probe in probes)


def open_products(secret: KeyPair, reply: bytes, columns: int) -> np.ndarray:
    return secret.decrypt(reply, COLUMN_GROUPS).reshape(PROBES, -1)[:, :columns] / UNIT**2


def seal_coefficients(secret: KeyPair, coefficients: np.ndarray) -> bytes:
    """They have length 1."""
    fixed = np.rint(np.pad(coefficients, (0, WIDTH - len(coefficients))) * COEFFICIENTS)
    return secret.public + secret.encrypt(fixed, ROW_GROUPS)


class EncryptedCoefficients:
    """As the station holds them: it can apply them, and cannot read them."""

    def __init__(self, sealed: bytes) -> None:
        self._vector = EncryptedVector(sealed[:PUBLIC_BYTES], sealed[PUBLIC_BYTES:], ROW_GROUPS)

    def apply(self, due: np.ndarray, rows: np.ndarray) -> bytes:
        lengths, places = np.linalg.norm(rows, axis=1, keepdims=True), _places(due)
        placed = np.zeros((WIDTH, places.max() + 1), np.int32)
        placed[: rows.shape[1], places] = np.rint(rows * (CELL / np.maximum(lengths / LONGEST_ROW, 1))).T
        return self._vector.times(placed)


def open_partials(secret: KeyPair, reply: bytes, due: np.ndarray) -> np.ndarray:
    return secret.decrypt(reply, ROW_GROUPS)[_places(due)] / (COEFFICIENTS * CELL)


def _places(due: np.ndarray) -> np.ndarray:
    """A time always falls in the same group. Else a company could put other coefficients in each, and ask again."""
    groups = due.astype(np.int64) % ROW_GROUPS
    order = np.argsort(groups, kind="stable")
    turns = np.empty_like(groups)
    turns[order] = np.arange(len(due)) - np.searchsorted(groups[order], groups[order])
    return turns * ROW_GROUPS + groups
