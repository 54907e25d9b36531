"""The arena's settings: a task, a pool of real rows from which sellers are simulated, and rows that nobody sees."""

import csv
import gzip
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from trainer import data
from trainer.base.schema import read_toml
from trainer.data.arrays import read_arrays
from trainer.data.examples import Examples
from trainer.data.source import Source
from trainer.task import update
from trainer.task.bundle import ValidationBundle
from trainer.task.task_file import TaskFile
from trainer.workflows.simulation import federated_average

ROOT = Path(__file__).resolve().parents[2]
HEART = ["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"]
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")


@dataclass(frozen=True)
class World:
    """One draw of a setting. `sites` are the real owners' rows, where the data set has owners."""

    bundle: ValidationBundle
    pool: Examples
    unseen: Examples
    sites: tuple[Examples, ...] = ()


@dataclass(frozen=True)
class Setting:
    """`held_out` settings played no part in choosing the rule or its constants."""

    world: Callable[[Path, np.random.Generator], World]
    rows: int  # of an ordinary seller
    sellers: int = 6
    per_round: int | None = None
    rounds: int = 5  # the model itself is compared after twice as many
    skewed: bool = False
    held_out: bool = False

    def deal(self, pool, sizes, rng):
        """Disjoint rows of these sizes, or None if the pool is too small. Skewed sellers hold about two classes."""
        if sum(sizes) > len(pool):
            return None
        order = rng.permutation(len(pool))[: sum(sizes)]
        if not self.skewed:
            return [pool.take(part) for part in np.split(order, np.cumsum(sizes)[:-1])]
        cuts = np.cumsum(sizes)[:-1]
        runs, rest = np.split(order, [sum(sizes) * 4 // 5])
        runs = runs[np.argsort(rng.permutation(10)[pool.y[runs]], kind="stable")]
        parts = zip(np.split(runs, cuts * 4 // 5), np.split(rest, cuts // 5), strict=True)
        return [pool.take(np.concatenate(both)) for both in parts]


def joined(parts):
    """The rows of all the parts."""
    columns = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
    return replace(parts[0], **{name: np.concatenate([getattr(part, name) for part in parts]) for name in columns})


def _bundle(folder, **written):
    return ValidationBundle.from_task(TaskFile.parse({"version": 2} | written, "the arena's task"), Path(folder))


def _rows(bundle, path):
    return data.load(Source(path=path), bundle.spec.recipe, bundle.checkpoint.statistics)


@cache
def _digits(folder, part, halved):
    read = read_arrays(Source(path=folder / f"mnist/{part}-images-idx3-ubyte.gz"))
    x = read.x.reshape(-1, 14, 2, 14, 2).mean((2, 4)).round().astype(np.uint8) if halved else read.x
    return x, read.y


def mnist(*, halved=True, validation=4000, warm=0, **tables):
    """MNIST, unless told otherwise at half its width and with 32 hidden units, so that thousands of tasks can be run.

    With `warm`, the buyer starts from a model that it has trained on so many other rows.
    """

    def world(folder, rng):
        (x, y), (test_x, test_y) = _digits(folder, "train", halved), _digits(folder, "t10k", halved)
        own, others = np.split(rng.permutation(len(x)), [validation])
        written = {
            "metric": "accuracy",
            "data": {"validation": "own.npz"},
            "model": {"hidden": [32 if halved else 128]},
        }
        with tempfile.TemporaryDirectory() as scratch:
            for name, rows in {
                "own": (x[own], y[own]),
                "pool": (x[others], y[others]),
                "test": (test_x, test_y),
            }.items():
                np.savez(Path(scratch, name), x=rows[0], y=rows[1])
            bundle = _bundle(scratch, **written | tables)
            pool, unseen = (_rows(bundle, Path(scratch, f"{name}.npz")) for name in ("pool", "test"))
        if warm:
            model = bundle.checkpoint
            for seed in range(5):
                model = federated_average(model, [update.train(model, pool.take(slice(warm)), seed=seed)])
            bundle, pool = ValidationBundle.of(model, bundle.validation), pool.take(slice(warm, None))
        return World(bundle, pool, unseen)

    return world


@cache
def _air(folder):
    written = read_toml(ROOT / "examples/air-quality.toml")
    written["data"]["validation"] = "air_beijing/Wanshouxigong.csv.gz"
    bundle = _bundle(folder, **written)
    files = [file for file in sorted(folder.glob("air_beijing/*.csv.gz")) if "Wanshouxigong" not in file.name]
    return bundle, [_rows(bundle, file) for file in files]


def beijing(folder, rng):
    """The task of examples/air-quality.toml. Every third fortnight of the buyer's year is kept unseen."""
    bundle, stations = _air(folder)
    unseen = (np.arange(len(bundle.validation)) // 336 + rng.integers(3)) % 3 == 0
    own, sites = bundle.validation.take(~unseen), tuple(stations[each] for each in rng.permutation(len(stations))[:6])
    return World(ValidationBundle.of(bundle.checkpoint, own), joined(stations), bundle.validation.take(unseen), sites)


def _table(header, parts, **written):
    """The bundle of a table task that validates on the first of the parts, and the other parts' rows."""
    with tempfile.TemporaryDirectory() as scratch:
        for number, rows in enumerate(parts):
            with Path(scratch, f"{number}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([header, *rows])
        written["data"] |= {"validation": "0.csv", "target": header[-1], "predicts": "class", "scaling": "buyer"}
        bundle = _bundle(scratch, training={"optimizer": "adam"}, **written)
        return bundle, [_rows(bundle, Path(scratch, f"{number}.csv")) for number in range(1, len(parts))]


def rare_failures(folder, rng):
    """AI4I's simulated machines, of which 3.4% fail."""
    with gzip.open(folder / "machines/ai4i2020.csv.gz", "rt", encoding="utf-8-sig") as file:
        header, *rows = (row[2:9] for row in csv.reader(file))
    parts = np.split(rng.permutation(rows), [2000, 3500])
    inputs = {"numbers": header[1:-1], "categories": {header[0]: []}}
    bundle, (unseen, pool) = _table(header, parts, metric="log_loss", data=inputs)
    return World(bundle, pool, unseen)


def hospitals(folder, rng):
    """Heart disease at four hospitals. A fifth of each one's patients validate, and a fifth are kept unseen."""
    own, unseen, sites = [], [], []
    for name in HOSPITALS:
        rows = filter(
            None, map(str.split, (folder / f"heart/processed.{name}.data").read_text().replace(",", " ").split("\n"))
        )
        rows = [
            ["" if cell in ("?", "-9", "-9.0") else cell for cell in row[:10]] + [str(int(float(row[-1]) != 0))]
            for row in rows
        ]
        first, second, rest = np.split(rng.permutation(rows), [len(rows) // 5, 2 * len(rows) // 5])
        own, unseen, sites = [*own, *first], [*unseen, *second], [*sites, rest]
    parts = [own, unseen, *sites]
    bundle, (unseen, *sites) = _table([*HEART, "disease"], parts, metric="accuracy", data={"numbers": HEART})
    return World(bundle, joined(sites), unseen, tuple(sites))


CNN = {"architecture": f"{Path(__file__).with_name('batch_norm_cnn.py')}:build"}
SETTINGS = {
    "even": Setting(mnist(), 1000),
    "skewed": Setting(mnist(), 1000, skewed=True),
    "warm": Setting(mnist(warm=1500), 1000),
    "beijing": Setting(beijing, 10_000),
    "rare-failures": Setting(rare_failures, 1000),
    "three-sellers": Setting(mnist(), 1000, sellers=3),
    "fifty-sellers": Setting(mnist(), 600, sellers=50, rounds=3),
    "full-size": Setting(mnist(halved=False, validation=5000), 2000),
    "hospitals": Setting(hospitals, 135, sellers=4, held_out=True),
    "four-of-twelve": Setting(mnist(), 1000, sellers=12, per_round=4, rounds=6, held_out=True),
    "adam": Setting(mnist(training={"optimizer": "adam"}), 1000, held_out=True),
    "batch-norm": Setting(mnist(validation=2000, model=CNN), 640, sellers=5, held_out=True),
}
