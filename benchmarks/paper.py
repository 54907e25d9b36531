"""The marketplace paper's experiments on full MNIST: Figures 3, 5, 7, 8 and 9, as tables and as plots in docs/img/.

python benchmarks/paper.py --data DATA [--rounds 5] [--out DIR] [--figures 3 5 8]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
import scenarios
import torch

from trainer.round.transitions import reward
from trainer.task.bundle import ValidationBundle
from trainer.valuation import hoeffding_permutations
from trainer.workflows import simulation
from trainer.workflows.simulation import (
    federated_average,
    honest,
    opened,
    paid_by,
    play_together,
    retrained_statements,
)

SELLERS = 5
METHODS = {
    "single-cal": "Single-Cal",
    "multi-cal": "Multi-Cal",
    "tmc": "AFS, TMC",
    "afs": "AFS",
    "aumann-shapley": "Aumann-Shapley (default)",
}
NOISE = (0, 0.1, 0.2, 0.3, 0.4)


def splits(rows, rng):
    """Yield the paper's scenarios S1 to S4, each with its sellers' rows."""
    even = scenarios.by_ratio(rows, [1] * SELLERS, rng)
    yield "S1", even
    yield "S2", scenarios.by_ratio(rows, [3, 3, 2, 1, 1], rng)
    yield "S3", scenarios.by_label(rows, SELLERS, rng)
    yield "S4", [scenarios.with_noise(part, deviation, rng) for part, deviation in zip(even, NOISE, strict=True)]


def timed(function, *arguments):
    """Call a function, and return its result and its CPU seconds."""
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def shares_of(statements):
    """The sellers' shares, by seat."""
    return np.array([statements[seat].share for seat in range(SELLERS)])


def compare(bundle, parts, rounds, seed):
    """Each method's shares and CPU seconds, training included, and why any update was left out.

    The methods that reuse updates see the same models, so they share one training and each is charged for it. As in
    the paper, only Multi-Cal is charged for valuing every round. The market values each new best model.
    """
    sellers, first = [honest(part) for part in parts], opened(bundle)
    states = [paid_by(first, method) for method in METHODS]
    seconds = {type(state.rule): [] for state in states}

    def timed_reward(state, *arguments):
        verdict, spent = timed(reward, state, *arguments)
        seconds[type(state.rule)].append((spent, verdict.improved))
        return verdict

    with mock.patch.object(simulation, "reward", timed_reward):
        (last,), total = timed(deque, play_together(states, sellers, rounds, seed), 1)
    training = total - sum(spent for each in seconds.values() for spent, _ in each)
    exact, retraining = timed(retrained_statements, first, sellers, rounds, seed)
    results = {"exact": (shares_of(exact), retraining)}
    for (method, label), (state, _) in zip(METHODS.items(), last, strict=True):
        each_round = seconds[type(state.rule)]
        charged = each_round if method == "multi-cal" else [each for each in each_round if each[1]][-1:]
        results[label] = shares_of(state.statements), training + sum(spent for spent, _ in charged)
    reasons = [reason for statement in last[0][0].statements.values() for reason in statement.reasons]
    return results | {"equal split": (np.full(SELLERS, 1 / SELLERS), training)}, reasons


def bars(axis, groups, series, title):
    """Draw a grouped bar chart."""
    width = 0.8 / len(series)
    for place, (label, heights) in enumerate(series.items()):
        axis.bar(np.arange(len(groups)) + (place + 0.5) * width - 0.4, heights, width, label=label)
    axis.set(xticks=range(len(groups)), xticklabels=groups, title=title)


def row_of(count):
    """A figure with `count` plots side by side."""
    figure, axes = plt.subplots(1, count, figsize=(11, 3.4), layout="constrained", squeeze=False)
    return figure, axes[0]


def save(figure, path):
    """Add one legend below the plots, and write the figure."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    figure.savefig(path, dpi=80)


def figures_7_to_9(options):
    """Each method's shares, time and distance from exact retraining."""
    bundle, rows = scenarios.mnist(options.data)
    found, seats = {}, [str(seat + 1) for seat in range(SELLERS)]
    for name, parts in splits(rows, np.random.default_rng(options.seed)):
        found[name], reasons = compare(bundle, parts, options.rounds, options.seed)
        lines = [[label, *(f"{s:.3f}" for s in shares), f"{t:.1f}"] for label, (shares, t) in found[name].items()]
        print(f"\n{name}: shares and CPU seconds. Left out: {sorted(set(reasons)) or 'none'}\n")
        print(scenarios.table(["method", *seats, "seconds"], lines), flush=True)
    labels = list(found["S1"])
    gaps = {m: [np.abs(each[m][0] - each["exact"][0]).max() for each in found.values()] for m in labels}
    print("\nD_max\n")
    print(scenarios.table(["method", *found], [[m, *(f"{gap:.3f}" for gap in gaps[m])] for m in labels[1:]]))

    figure, axes = row_of(2)
    for axis, name, ratio in zip(axes, ("S1", "S2"), ("2:2:2:2:2", "3:3:2:1:1"), strict=True):
        paid = {m: 100 * found[name][m][0] for m in ("exact", METHODS["afs"], METHODS["aumann-shapley"])}
        bars(axis, seats, paid, f"Per cent of the pay by seller, data split {ratio}")
    save(figure, options.out / "paper-pay.png")
    figure, axes = row_of(len(found))
    for axis, (name, each) in zip(axes, found.items(), strict=True):
        bars(axis, seats, {m: each[m][0] for m in labels[:-1]}, f"{name}: share by seller")
    save(figure, options.out / "paper-shares.png")
    figure, axes = row_of(2)
    bars(axes[0], list(found), {m: [e[m][1] for e in found.values()] for m in labels}, "CPU seconds, with training")
    bars(axes[1], list(found), gaps, "D_max against exact retraining")
    save(figure, options.out / "paper-methods.png")


def figure_5(options):
    """The number of permutations that Lemma 1 asks for."""
    errors, alphas = np.geomspace(0.01, 0.2, 50), (0.01, 0.05, 0.1)
    figure, (axis,) = row_of(1)
    for alpha in alphas:
        axis.loglog(errors, [hoeffding_permutations(1, error, alpha) for error in errors], label=f"alpha = {alpha}")
    axis.set(xlabel="error", ylabel="permutations", title="Lemma 1, for marginal contributions in a range of 1")
    save(figure, options.out / "paper-bound.png")
    lines = [[error, *(f"{hoeffding_permutations(1, error, a):,}" for a in alphas)] for error in (0.01, 0.05, 0.1)]
    print("\nPermutations by Lemma 1\n\n" + scenarios.table(["error", *(f"alpha = {a}" for a in alphas)], lines))


def plain_fedavg(folder, rounds):
    """The demo's task and files in one process, with no steering, valuation, encryption or chain."""
    bundle = ValidationBundle.from_file(folder / "task.toml")
    sellers = [honest(scenarios.rows_of(bundle, file)) for file in sorted(folder.glob("seller-*.npz"))]
    state, scores, seconds = opened(bundle), [], []
    model, started = state.initial, time.perf_counter()
    for number in range(rounds):
        updates = [seller(model, number * len(sellers) + seat) for seat, seller in enumerate(sellers)]
        model = federated_average(model, updates)
        scores.append(state.scorer.score(model).value)
        seconds.append(time.perf_counter() - started)
    return scores, seconds


def figure_3(options):
    """Accuracy and time by round, on chain and with plain FedAvg."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "marketplace", "demo", "--json", "--out", folder, "--chain", options.chain]
        demo = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        runs = {
            "on chain": (demo["scores"], np.cumsum(demo["seconds"])),
            "plain": plain_fedavg(Path(folder), len(demo["scores"])),
        }
    figure, axes = row_of(2)
    for label, (scores, seconds) in runs.items():
        axes[0].plot(range(1, len(scores) + 1), scores, marker="o", label=label)
        axes[1].plot(seconds, scores, marker="o")
    axes[0].set(xlabel="round", ylabel="accuracy on the pricing rows")
    axes[1].set(xlabel="seconds on the clock")
    save(figure, options.out / "paper-chain.png")
    lines = [[label, len(scores), f"{scores[-1]:.4f}", f"{t[-1]:.1f}"] for label, (scores, t) in runs.items()]
    print("\nPlain and on-chain training\n\n" + scenarios.table(["", "rounds", "accuracy", "seconds"], lines))


def main():
    figures = {3: figure_3, 5: figure_5, 8: figures_7_to_9}
    arguments = scenarios.parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=5, help="of S1 to S4")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--chain", choices=["ganache", "anvil"], default="ganache")
    arguments.add_argument("--out", type=Path, default=scenarios.ROOT / "docs/img")
    arguments.add_argument("--figures", type=int, nargs="+", choices=figures, default=figures, help="8 is 7 to 9")
    options = arguments.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for number in options.figures:
        figures[number](options)


if __name__ == "__main__":
    main()
