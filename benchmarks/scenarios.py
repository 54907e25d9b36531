"""The tasks and the sellers' rows that the valuation benchmarks share."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainer import data
from trainer.base.schema import read_toml
from trainer.data.examples import Examples
from trainer.data.source import Source
from trainer.task.bundle import ValidationBundle
from trainer.task.task_file import TaskFile

ROOT = Path(__file__).resolve().parents[1]
BUYER = "Wanshouxigong"


def parser(description):
    """An argument parser that has the required --data option."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, required=True, help="the folder of data sets; see docs/benchmarks.md")
    return arguments


def mnist(folder, **tables):
    """The default task on MNIST's 10,000 test images, and the 60,000 training images."""
    written = {"version": 2, "metric": "accuracy", "data": {"validation": "mnist/t10k-images-idx3-ubyte.gz"}}
    bundle = ValidationBundle.from_task(TaskFile.parse(written | tables, "the MNIST task"), folder)
    return bundle, rows_of(bundle, folder / "mnist/train-images-idx3-ubyte.gz")


def beijing(folder, count=11, **tables):
    """The task of examples/air-quality.toml, and the rows of the first `count` selling stations by name."""
    written = read_toml(ROOT / "examples/air-quality.toml") | tables
    written["data"]["validation"] = f"air_beijing/{BUYER}.csv.gz"
    bundle = ValidationBundle.from_task(TaskFile.parse(written, "the air-quality task"), folder)
    files = [file for file in sorted((folder / "air_beijing").glob("*.csv.gz")) if BUYER not in file.name]
    return bundle, {file.name.split(".")[0]: rows_of(bundle, file) for file in files[:count]}


def rows_of(bundle, path):
    """A seller's file, read under the task's recipe."""
    return data.load(Source(path=path), bundle.spec.recipe, bundle.checkpoint.statistics)


def take(rows, chosen):
    """The examples that `chosen` selects."""
    return Examples(rows.x[chosen], rows.y[chosen])


def by_ratio(rows, ratio, rng, total=None):
    """Split `total` random rows, or all, into parts whose sizes are in this ratio."""
    order = rng.permutation(len(rows))[:total]
    cuts = np.cumsum(ratio)[:-1] * len(order) // sum(ratio)
    return [take(rows, part) for part in np.split(order, cuts)]


def by_label(rows, sellers, rng, sorted_part=0.8, total=None):
    """Equal sizes. `sorted_part` of each seller's rows are a run of the rows sorted by label; the rest are random."""
    order = rng.permutation(len(rows))[:total]
    skewed, even = np.split(order, [int(sorted_part * len(order))])
    skewed = skewed[np.argsort(rng.permutation(10)[rows.y[skewed]], kind="stable")]
    parts = zip(np.array_split(skewed, sellers), np.array_split(even, sellers), strict=True)
    return [take(rows, np.concatenate(both)) for both in parts]


def with_noise(rows, deviation, rng):
    """Gaussian noise on pixels that run from 0 to 1."""
    return replace(rows, x=rows.x + deviation * rng.standard_normal(rows.x.shape, np.float32))


def table(header, rows):
    """Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
