from pathlib import Path

import numpy as np
import pytest

from tests.round.small import SELLERS, Task
from trainer.data.arrays import read_arrays
from trainer.data.source import Source


@pytest.fixture(scope="session")
def digits(mnist, tmp_path_factory):
    """MNIST at half its width, with a small MLP."""
    read = read_arrays(Source(path=mnist / "t10k-images-idx3-ubyte"))
    order = np.random.default_rng(0).permutation(len(read.x))
    x, y = read.x[order, ::2, ::2], read.y[order]
    return Task.saved(tmp_path_factory.mktemp("digits"), x, y, 2000, 600, 'metric = "accuracy"', "hidden = [24]")


@pytest.fixture(scope="session")
def slopes(tmp_path_factory):
    """A simulated linear regression with four inputs."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400 + 100 * SELLERS, 4)).astype(np.float32)
    y = (x @ [1, -2, 0.5, 0] + rng.normal(0, 0.5, len(x))).astype(np.float32)
    return Task.saved(tmp_path_factory.mktemp("slopes"), x, y, 400, 100, 'metric = "rmse"', 'architecture = "linear"')


@pytest.fixture(scope="session")
def cheats():
    """The cheating sellers of the arena."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks/arena")
        import cheats

    return cheats


@pytest.fixture(scope="session")
def batch_norm(digits, tmp_path_factory):
    rows = [np.load(digits.folder / f"{seat}.npz") for seat in range(3)]
    x, y = (np.concatenate([each[name] for each in rows]) for name in "xy")
    model = f"architecture = '{Path(__file__).parents[2] / 'benchmarks/arena/batch_norm_cnn.py'}:build'"
    return Task.saved(tmp_path_factory.mktemp("norm"), x, y, 400, 100, 'metric = "accuracy"', model)
