"""MNIST (LeCun, Cortes and Burges), dealt out to the demo's parties."""

import itertools
from pathlib import Path

import numpy as np

from marketplace.devnet import tools
from trainer.data.arrays import read_arrays
from trainer.data.source import Source

PROPORTIONS = (3, 3, 2, 1, 1)
VALIDATION_ROWS = 5000


def split(folder: Path, sellers: int) -> dict[str, int]:
    """Write validation.npz, test.npz and seller-N.npz, and return each one's rows. No image is in two files."""
    source = tools.mnist()
    train, test = (read_arrays(Source(path=source / f"{part}-images-idx3-ubyte")) for part in ("train", "t10k"))
    assert train.y is not None and test.y is not None
    validation, rest = np.split(np.random.default_rng(0).permutation(len(train.x)), [VALIDATION_ROWS])
    ends = np.cumsum(list(itertools.islice(itertools.cycle(PROPORTIONS), sellers)))
    parts = np.split(rest, ends[:-1] * len(rest) // ends[-1])
    rows = {"validation": validation} | {f"seller-{number}": part for number, part in enumerate(parts, 1)}
    files = {name: (train.x[part], train.y[part]) for name, part in rows.items()} | {"test": (test.x, test.y)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, (x, y) in files.items():
        np.savez(folder / f"{name}.npz", x=x, y=y)
    return {name: len(x) for name, (x, _) in files.items()}
