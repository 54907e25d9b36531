"""CPU time and memory of a member's decision with many sellers, and with a large model.

python benchmarks/rounds.py many|large --data DIR [--beside CHECKOUT]

With --beside, the same script of another checkout, such as the first release, is run straight afterwards.
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import scenarios
import torch

from trainer import data, models
from trainer.round.transitions import advance, decide
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.task.task_file import TaskFile
from trainer.workflows.simulation import honest, opened

CASES = {  # sellers, rows of each, validation rows, the MLP's hidden layers
    "many": (200, 300, 5000, [128]),
    "large": (5, 640, 1000, [3000, 2900]),
}


def opened_case(folder, case):
    """The state before the first round, and each seller's rows."""
    count, each, validation, hidden = CASES[case]
    written = {"version": 2, "metric": "accuracy", "data": {"validation": "mnist/t10k-images-idx3-ubyte.gz"}}
    task = TaskFile.parse(written | {"model": {"hidden": hidden}}, "the MNIST task")
    recipe, statistics, own_rows = data.fit(task.data, folder)
    graph, weights = models.create(task.model, recipe, folder)
    model = Checkpoint(task.spec(recipe, graph, "the MNIST task"), statistics, weights)
    bundle = ValidationBundle.of(model, own_rows.take(np.arange(validation)))
    rows = scenarios.rows_of(bundle, folder / "mnist/train-images-idx3-ubyte.gz")
    return opened(bundle), scenarios.by_ratio(rows, [1] * count, np.random.default_rng(0), count * each)


def main():
    arguments = scenarios.parser(__doc__)
    arguments.add_argument("case", choices=CASES)
    arguments.add_argument("--rounds", type=int, default=2)
    arguments.add_argument("--beside", type=Path, metavar="CHECKOUT")
    options = arguments.parse_args()
    torch.set_num_threads(1)
    (state, parts), lines = opened_case(options.data, options.case), []
    for number in range(1, options.rounds + 1):
        marks = [time.process_time()]
        updates = {seat: honest(part)(state.current, number * len(parts) + seat) for seat, part in enumerate(parts)}
        marks.append(time.process_time())
        verdict = decide(state, updates, number)
        marks.append(time.process_time())
        state = advance(state, updates, verdict)
        marks.append(time.process_time())
        del updates
        lines.append([number, f"{verdict.score:.3f}", *(f"{seconds:.1f}" for seconds in np.diff(marks))])
    print(f"{len(parts)} sellers, {state.spec.graph.parameters:,} parameters; CPU seconds\n")
    print(scenarios.table(["round", "accuracy", "training", "deciding", "applying"], lines))
    print(f"\nPeak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB.\n", flush=True)
    if options.beside:
        command = [sys.executable, "benchmarks/rounds.py", options.case, "--data", options.data.resolve()]
        subprocess.run(command, cwd=options.beside, env=os.environ | {"PYTHONPATH": "."}, check=True)


if __name__ == "__main__":
    main()
