"""How often the stated error bars hold the exact value, and how often the tolerance is met."""

import cases
import numpy as np
import torch
import truth

from trainer.valuation import value_sellers

TOLERANCE = 0.005

if __name__ == "__main__":
    parser = truth.parser(__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases.CASES))
    parser.add_argument("--seeds", type=int, default=100)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Game | Within 1 standard error | Within 1.96 | Runs within the tolerance | Worst share error |")
    for name in options.cases:
        values, shares = truth.exact(name, options)
        arguments, settings = cases.load(name, options.cache), {"metric": cases.CASES[name].metric}
        runs = [value_sellers(*arguments, **settings, tolerance=TOLERANCE, seed=seed) for seed in range(options.seeds)]
        if all(run.exact for run in runs):
            print(f"| {name} | enumerated |")
            continue
        misses = np.array([np.abs(run.values - values) / run.stderr for run in runs if not run.exact])
        errors = np.array([np.abs(run.shares - shares).max() for run in runs])
        rates = (misses <= 1).mean(), (misses <= 1.96).mean(), (errors <= TOLERANCE).mean()
        print(f"| {name} |", *(f"{rate:.1%} |" for rate in rates), f"{errors.max():.4f} |", flush=True)
