"""Short vectors that keep the angles between updates, so that comparing them costs the same for any model."""

import hashlib

import numpy as np

from trainer.base.tensors import Weights

WIDTH = 2**15
MOST_STEPS = 64
SHORTEST_PIECE, MOST_PIECES = 128, 32


def sketch(delta: Weights, secret: bytes) -> np.ndarray:
    """A count sketch of the tensors, in the order of their names. It is exact up to WIDTH numbers.

    The signs come from `secret`, so that a seller cannot aim at what the sketch misses.
    """
    folded, size = np.zeros(WIDTH), 0
    for name in sorted(delta):
        flat = delta[name].numpy().reshape(-1)
        bits = np.frombuffer(hashlib.shake_128(secret + name.encode()).digest(-(-len(flat) // 8)), np.uint8)
        signs = 1 - 2 * np.unpackbits(bits).view(np.int8)
        for first in range(-(size % WIDTH), len(flat), WIDTH):
            block = slice(max(first, 0), min(first + WIDTH, len(flat)))
            folded[block.start - first : block.stop - first] += flat[block] * signs[block]
        size += len(flat)
    return folded[:size]


def remember(steps: tuple[np.ndarray, ...], step: np.ndarray) -> tuple[np.ndarray, ...]:
    """The steps and one more. Past MOST_STEPS, those between the earliest and the latest are kept as their sum."""
    if len(steps) < MOST_STEPS:
        return (*steps, step)
    middle = MOST_STEPS // 2
    return (*steps[:middle], steps[middle] + steps[middle + 1], *steps[middle + 2 :], step)


def directions(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def beyond(vectors: np.ndarray, steps: tuple[np.ndarray, ...]) -> np.ndarray:
    """What is left of each row without its projection on the steps. A ridge makes that continuous in the steps."""
    if not steps:
        return vectors
    basis = directions(np.stack(steps))
    gram = basis @ basis.T + 1e-8 * np.eye(len(basis))
    return vectors - np.linalg.solve(gram, basis @ vectors.T).T @ basis


def kinship(vectors: np.ndarray) -> np.ndarray:
    """How much each row has in common with the others: about 1 for noise, and far more for updates trained alike.

    It is the mean squared cosine over what chance gives, taken piece by piece so that opposite signs do not cancel.
    """
    sums, counts = np.zeros(len(vectors)), np.zeros(len(vectors))
    for piece in np.array_split(vectors, np.clip(vectors.shape[1] // SHORTEST_PIECE, 1, MOST_PIECES), axis=1):
        units, live = directions(piece), piece.any(1)
        sums += piece.shape[1] * (np.square(units @ units.T).sum(1) - live)
        counts += live * (live.sum() - 1)
    return sums / np.maximum(counts, 1)
