"""Exact enumeration of the benchmark's games, kept on disk."""

import argparse
from pathlib import Path

import cases
import numpy as np

from trainer.valuation import Game, to_shares
from trainer.valuation.shapley import all_coalitions, shapley_of_table
from trainer.valuation.utility import Utility, job_runner

ROOT = Path(__file__).resolve().parents[2]


def parser(description):
    """An argument parser that has the options --data and --cache."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, required=True, help="the folder of data sets; see docs/benchmarks.md")
    arguments.add_argument("--cache", type=Path, default=ROOT / "build/valuation", help="keeps games and their tables")
    return arguments


def exact(name, options):
    """Exact values and shares, from the table of every coalition's score."""
    path = options.cache / f"{name}.npy"
    if not path.exists():
        model, updates, weights, x, y = cases.load(name, options.cache, options.data)
        game = Game(model, updates, x, y, metric=cases.CASES[name].metric)
        with job_runner(game, None) as run_jobs:
            np.save(path, Utility(game, np.array(weights, float), run_jobs)(all_coalitions(len(updates))))
    values = shapley_of_table(np.load(path))
    return values, to_shares(values)
