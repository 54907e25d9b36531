"""CPU time and memory of an aggregator's rounds with many sellers, and with a large model.

python benchmarks/rounds.py many|large --data DATA
"""

import resource
import time

import numpy as np
import scenarios
import torch

from trainer.round.transitions import advance, appraise, reward
from trainer.task.bundle import ValidationBundle
from trainer.workflows.simulation import honest, opened

CASES = {  # sellers, rows of each, validation rows, the MLP's hidden layers
    "many": (200, 300, 5000, [128]),
    "large": (5, 640, 1000, [3000, 2900]),
}


def main():
    arguments = scenarios.parser(__doc__)
    arguments.add_argument("case", choices=CASES)
    arguments.add_argument("--rounds", type=int, default=2)
    options = arguments.parse_args()
    torch.set_num_threads(1)
    count, each, validation, hidden = CASES[options.case]
    job, rows = scenarios.mnist(options.data, model={"hidden": hidden})
    parts = scenarios.by_ratio(rows, [1] * count, np.random.default_rng(0), count * each)
    state, lines = (
        opened(ValidationBundle(job.spec, job.checkpoint, scenarios.take(job.validation, slice(validation)))),
        [],
    )
    del rows
    for number in range(1, options.rounds + 1):
        marks = [time.process_time()]
        updates = {seat: honest(part)(state.current, number * count + seat) for seat, part in enumerate(parts)}
        marks.append(time.process_time())
        appraisal = appraise(state, updates, number)
        marks.append(time.process_time())
        verdict = reward(appraisal)
        marks.append(time.process_time())
        state = advance(state, updates, verdict)
        marks.append(time.process_time())
        del updates, appraisal
        lines.append([number, f"{verdict.score:.3f}", len(verdict.findings), *(f"{t:.1f}" for t in np.diff(marks))])
    print(f"{count} sellers, {job.spec.graph.parameters:,} parameters, {validation:,} validation rows; CPU seconds\n")
    print(
        scenarios.table(["round", "accuracy", "touched", "training", "guards and average", "valuing", "advance"], lines)
    )
    peak, size = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        count * job.spec.graph.trained_bytes / 2**30,
    )
    print(f"\nPeak memory {peak:.2f} GiB, with the sellers' rows; a round's updates take {size:.2f} GiB.")


if __name__ == "__main__":
    main()
