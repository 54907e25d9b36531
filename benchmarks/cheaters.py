"""What one cheating seller among six earns, and what it costs the model, under the default guards.

python benchmarks/cheaters.py [--data DIR] [--seeds 3] [--only TEXT] [--no-guards]
"""

import hashlib
import sys

import numpy as np
import scenarios
import torch
from cheats import INFLATED, UNCAUGHT, WORTHLESS, invented

from trainer.base.metrics import named
from trainer.workflows.simulation import honest, opened

SELLERS = 6
MNIST_ROWS = 2000  # a seller


def settings(folder):
    """Each setting's name, its job, and a function from a generator to six sellers' rows."""
    job, rows = scenarios.mnist(folder)
    total = SELLERS * MNIST_ROWS
    yield "even MNIST", job, lambda rng: scenarios.by_ratio(rows, [1] * SELLERS, rng, total)
    yield "skewed MNIST", job, lambda rng: scenarios.by_label(rows, SELLERS, rng, total=total)
    job, stations = scenarios.beijing(folder)
    yield "Beijing", job, lambda rng: [stations[name] for name in rng.permutation(list(stations))[:SELLERS]]


def remembering(seller):
    """The same seller. It does not train again on a model and seed that it has seen, which would give the same."""
    made = {}

    def remembered(model, seed):
        key = hashlib.sha256(model.dump_trained()).digest(), seed
        if key not in made:
            made[key] = seller(model, seed)
        return made[key]

    return remembered


def run(state, sellers, rounds, seed):
    """The best score, what the seats after the fifth earn together, and whether a guard touched the first five."""
    state, shares = scenarios.trade(state, sellers, rounds, seed)
    touched = sum(bool(state.records[seat].reasons) for seat in range(SELLERS - 1))
    return state.best_score, shares[SELLERS - 1 :].sum(), touched


def measure(job, parts, kinds, rounds, seed):
    """For each kind: its share, its honest share, the model's loss against five honest sellers, and touches."""
    state, five = opened(job), [remembering(honest(rows)) for rows in parts[:-1]]
    alone, _, _ = run(state, five, rounds, seed)
    outcomes = {"honest": run(state, [*five, honest(parts[-1])], rounds, seed)}
    for kind, cheat in kinds.items():
        outcomes[kind] = run(state, five + cheat(parts[-1], np.random.default_rng(seed)), rounds, seed)
    signed, unit = named(job.spec.metric).signed, 1 if job.spec.metric == "accuracy" else alone
    fair = outcomes["honest"][1]
    return {kind: (pay, fair, signed(alone - score) / unit, n) for kind, (score, pay, n) in outcomes.items()}


def main():
    arguments = scenarios.parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--rounds", type=int, default=10)
    arguments.add_argument("--only", nargs="+", default=[""], help="kinds whose names hold any of these")
    arguments.add_argument("--setting", default="", help="settings whose names hold this")
    arguments.add_argument("--no-guards", action="store_true", help="plain AFS, for comparison")
    options = arguments.parse_args()
    torch.set_num_threads(1)
    missed = []
    for name, job, split in settings(options.data):
        if options.setting not in name:
            continue
        worthless = WORTHLESS | ({"invented rows": invented} if name == "Beijing" else {})
        kinds = {
            k: cheat for k, cheat in (worthless | INFLATED | UNCAUGHT).items() if any(t in k for t in options.only)
        }
        job, rows = scenarios.valued(job, guards=not options.no_guards), []
        runs = [measure(job, split(np.random.default_rng(s)), kinds, options.rounds, s) for s in range(options.seeds)]
        for kind in runs[0]:
            pay, fair, cost, touched = np.array([outcomes[kind] for outcomes in runs]).T
            ratio = max(own / due if due else np.inf if own else 0 for own, due in zip(pay, fair, strict=True))
            shares = ", ".join(f"{share:.3f}" for share in pay)
            rows.append([kind, shares, f"{ratio:.2f}", f"{100 * cost.max():+.2f}", int(touched.sum())])
            costly = cost.max() > (0.01 if name == "Beijing" else 0.005)
            if (kind in worthless and (pay.max() > 0.02 or costly)) or (kind in INFLATED and ratio > 1.15):
                missed.append(f"{name}: {kind}")
        lost = "RMSE lost, %" if name == "Beijing" else "accuracy lost, points"
        header = ["sixth seller", "share by seed", "times honest, worst", f"{lost}, worst", "others touched"]
        print(f"\n{name}\n\n{scenarios.table(header, rows)}", flush=True)
    if missed:
        sys.exit("over the limits: " + "; ".join(missed))


if __name__ == "__main__":
    main()
