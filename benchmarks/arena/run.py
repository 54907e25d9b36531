"""Puts a pay rule through every setting and every kind of seller, and prints how it fared.

python benchmarks/arena/run.py --data DIR [--method afs] [--settings even ...] [--trials equal ...] [--seeds 10]

With --log FILE, results are added to that file as they come, and those already in it are not worked out again.
"""

import argparse
import json
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from settings import SETTINGS
from trials import TRIALS, Arena

from trainer.task.spec import Method


def measure(options, name, seed, trials):
    """A record for each of the trials in one draw of a setting."""
    torch.set_num_threads(1)
    setting, method, records = SETTINGS[name], options.method, []
    world = setting.world(options.data, np.random.default_rng(seed))
    arena = Arena(replace(setting, rounds=options.rounds or setting.rounds), world, method, seed)
    for trial in trials:
        started = time.process_time()
        record = {"method": method, "setting": name, "seed": seed, "trial": trial, "figures": TRIALS[trial](arena)}
        records.append(record | {"seconds": time.process_time() - started})
    return records


def summary(figures):
    """One setting's column: each line's name, and its cell."""

    def worst(prefix, measure):
        found = [measure(np.array(values)) for name, values in figures.items() if name.startswith(prefix)]
        return max(found, default=np.nan)

    def ratio(pairs):
        return pairs[:, 0].sum() / pairs[:, 1].sum()

    def error_change(errors):
        return 100 * (errors.sum() / sum(figures["error of FedAvg"]) - 1)

    lines = {
        "Equal sellers within 0.6 to 1.4, %": (worst("equal", lambda x: 100 * np.mean(np.abs(x - 1) <= 0.4)), 0),
        "Equal sellers within 2 error bars, %": (worst("error bars", lambda x: 100 * np.mean(x <= 2)), 0),
        "Unseen error against FedAvg, %": (
            error_change(np.array(figures["error"])) if "error" in figures else np.nan,
            1,
        ),
        "Best-paid worthless kind, %": (100 * worst("worthless: ", np.mean), 1),
        "The same in one round, %": (100 * worst("worthless in one round: ", np.mean), 1),
        "Cost of four worthless sellers": (worst("cost of worthless", np.mean), 2),
        "Best-paid scaling or claim": (worst("claim: ", ratio), 2),
    }
    for name, values in figures.items():
        if name.startswith(("rank: ", "leak: ", "only holder")):
            lines[name.capitalize()] = np.mean(values), 2
        elif not name.startswith(("equal", "error", "worthless", "cost", "claim")):
            lines[name.removeprefix("effort: ").capitalize()] = ratio(np.array(values)), 2
    return {name: f"{value:.{digits}f}" for name, (value, digits) in lines.items() if not np.isnan(value)}


def report(records, held_out):
    """A Markdown table with a column for each setting, and the fewest and most seeds behind its cells."""
    figures, seeds = defaultdict(lambda: defaultdict(list)), defaultdict(lambda: defaultdict(int))
    for record in sorted(records, key=lambda record: list(TRIALS).index(record["trial"])):
        seeds[record["setting"]][record["trial"]] += 1
        for name, values in record["figures"].items():
            figures[record["setting"]][name] += values
    names = [name for name in SETTINGS if name in figures and SETTINGS[name].held_out == held_out]
    columns = [summary(figures[name]) for name in names]
    for name, column in zip(names, columns, strict=True):
        column["Seeds"] = " to ".join(map(str, sorted({min(seeds[name].values()), max(seeds[name].values())})))
    lines = dict.fromkeys(line for column in columns for line in column)
    rows = [[line, *(column.get(line, "-") for column in columns)] for line in lines]
    header = [["Held out" if held_out else "Tuned on", *names], ["---", *["--:"] * len(names)]]
    return "\n".join("| " + " | ".join(row) + " |" for row in [*header, *rows]) if names else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets; see docs/benchmarks.md")
    parser.add_argument("--method", choices=get_args(Method), default="aumann-shapley")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0, help="the rule was tuned on seeds from 100 up")
    parser.add_argument("--rounds", type=int, help="if not each setting's own")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    records = [record for record in map(json.loads, logged) if record["method"] == options.method]
    done = {(record["setting"], record["seed"], record["trial"]) for record in records}
    with ProcessPoolExecutor(options.jobs) as pool:
        draws = [
            pool.submit(measure, options, name, seed, trials)
            for seed in range(options.first_seed, options.first_seed + options.seeds)
            for name in options.settings
            if (trials := [trial for trial in options.trials if (name, seed, trial) not in done])
        ]
        for draw in draws:
            records += draw.result()
            if options.log:
                with options.log.open("a") as log:
                    log.writelines(json.dumps(record) + "\n" for record in draw.result())
    print(report(records, held_out=False), report(records, held_out=True), sep="\n\n")


if __name__ == "__main__":
    main()
