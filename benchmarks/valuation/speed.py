"""CPU time to a largest share error of 0.005, for value_sellers and for its peers.

Make the peers' environments first:

    python3.12 -m venv build/shapiq && build/shapiq/bin/pip install shapiq==1.8.0 xgboost-cpu torch==2.13.0
    python3.11 -m venv build/pydvl && build/pydvl/bin/pip install pydvl==0.10.0 torch==2.13.0
"""

import json
import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import cases
import numpy as np
import torch
import truth

from trainer.valuation import to_shares, value_sellers

TARGET = 0.005
BARS = {"median": 0.5, "9 in 10": 0.9}  # the part of the seeds that must be within the target
REGRESSIONS = [f"RegressionMSR-{proxy}{weights}" for weights in ("-ends", "") for proxy in ("linear", "xgboost")]
PEERS = dict.fromkeys([*REGRESSIONS, "SVARM", "KernelSHAP"], "shapiq") | {"TMC": "pydvl"}
# One thread, and an allocator that keeps its pages: without that, a peer's one large batch is mostly page faults.
PEER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
PEER_ENVIRONMENT |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 33)}


def start_peer(stack, python, name, cache):
    """Start peer.py under `python`, and return a function that sends it a request and returns the answer."""
    command = [python, Path(__file__).with_name("peer.py"), name, cache]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen(command, env=os.environ | PEER_ENVIRONMENT, **pipes))

    def ask(**request):
        print(json.dumps(request), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return ask


def ours(name, options, shares, tolerance, seed):
    """The CPU seconds, largest share error and evaluations of one call of `value_sellers`."""
    arguments = cases.load(name, options.cache)
    began = time.process_time()
    found = value_sellers(*arguments, metric=cases.CASES[name].metric, tolerance=tolerance, seed=seed)
    return time.process_time() - began, np.abs(found.shares - shares).max(), found.evaluations


def least_budgets(ask, method, shares, options, each, limit):
    """For each bar, the first budget of a ladder that meets it: hindsight that no user of the peer would have."""
    n, reached = len(shares), {}
    budget = 2 * n + 4
    ask(method=method, budget=budget, seed=0, live=False)  # imports are not charged
    while len(reached) < len(BARS):
        runs = [ask(method=method, budget=budget, seed=seed, live=False) for seed in range(options.seeds)]
        errors = np.array([np.abs(to_shares(np.array(run["values"])) - shares).max() for run in runs])
        evaluations = np.mean([run["evaluations"] for run in runs])
        seconds = evaluations * each + np.mean([run["seconds"] for run in runs])
        for bar, part in BARS.items():
            if (errors <= TARGET).mean() >= part:
                reached.setdefault(bar, (seconds, evaluations, budget))
        if seconds > limit:
            break
        budget = 2 * round(budget * np.clip(np.median(errors) / TARGET / 1.2, 1.15, 2.5) / 2)
    return reached, seconds


def compare(name, options):
    """Print how long `value_sellers` and each peer take on one game."""
    _, shares = truth.exact(name, options)
    kinds = {"shapiq", *(PEERS[method] for method in options.peers)}
    with ExitStack() as stack:
        peers = {kind: start_peer(stack, getattr(options, kind), name, options.cache) for kind in kinds}
        runs, timings = [], []
        for seed in range(options.seeds):  # in turns, so that both meet the same load
            timings.append(peers["shapiq"](time=2))
            runs.append(ours(name, options, shares, TARGET, seed))
        seconds, errors, evaluations = np.array(runs).T
        each, mine = np.mean([timing["seconds"] for timing in timings]), seconds.mean()
        print(f"\n{name}: a plain evaluation takes {each * 1000:.1f} ms", end="")
        print(f" and is within {max(timing['gap'] for timing in timings):.1g} of the table")
        print(f"value_sellers: {mine:.3f} s, {evaluations.mean():.0f} evaluations; largest share error", end="")
        print(f" {np.median(errors):.4f} (median), {errors.max():.4f} (worst)", flush=True)
        fastest = dict.fromkeys(BARS, (np.inf,))
        for method in options.peers:
            limit = options.patience * fastest["9 in 10"][0]
            reached, spent = least_budgets(peers[PEERS[method]], method, shares, options, each, limit)
            fastest |= {bar: min(fastest[bar], (*found, method)) for bar, found in reached.items()}
            cells = {bar: f"{found[0]:.2f} s, {found[1]:.0f} evaluations" for bar, found in reached.items()}
            print(f"{method}:", "; ".join(f"{bar} {cells.get(bar, f'over {spent:.2f} s')}" for bar in BARS), flush=True)
        print("fastest peer / default call:", ", ".join(f"{bar} {fastest[bar][0] / mine:.1f}" for bar in BARS))
        for tolerance in TARGET * np.array([2.4, 2, 1.7, 1.4, 1.2, 1]) if options.hindsight else ():
            seconds, errors, _ = np.array([ours(name, options, shares, tolerance, s) for s in range(options.seeds)]).T
            if np.median(errors) <= TARGET:
                ratio = fastest["median"][0] / seconds.mean()
                print(f"median with hindsight for both: tolerance {tolerance:.4f}, {seconds.mean():.3f} s, {ratio:.1f}")
                break
        if options.live:
            charged, _, budget, method = fastest["median"]
            live = peers[PEERS[method]](method=method, budget=budget, seed=0, live=True)
            print(f"{method} live: {live['seconds']:.2f} s, where it was charged {charged:.2f} s")


if __name__ == "__main__":
    parser = truth.parser(__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases.CASES))
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=PEERS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--patience", type=float, default=3, help="give up on a peer this many times the fastest")
    parser.add_argument("--hindsight", action="store_true", help="also find our loosest tolerance that would do")
    parser.add_argument("--live", action="store_true", help="run the fastest peer once on the real utility")
    for kind in ("shapiq", "pydvl"):
        parser.add_argument(f"--{kind}", default=truth.ROOT / f"build/{kind}/bin/python", help="its Python")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.cases:
        compare(name, options)
