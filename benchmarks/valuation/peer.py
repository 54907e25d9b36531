"""One peer on one game, run by speed.py with the Python of that peer's environment. Prints JSON.

The peer looks scores up in the exact table, and is charged its own time plus the measured time of the utility below
for each distinct coalition that it asked for. With --live it calls the utility, and is simply timed.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import cases
import numpy as np
import torch
from torch.nn import functional

METRICS = {
    "accuracy": lambda out, y: (out.argmax(1) == y).float().mean(),
    "log_loss": lambda out, y: -functional.cross_entropy(out, y),
    "rmse": lambda out, y: -functional.mse_loss(out, y).sqrt(),
    "mae": lambda out, y: -functional.l1_loss(out, y),
    "wape": lambda out, y: -(out - y).abs().sum() / y.abs().sum(),
    "smape": lambda out, y: -((out - y).abs() / (out.abs() + y.abs()).clamp(min=1e-30)).mean(),
}


def torch_utility(name, cache):
    """Updates stacked once, weights written in place, images channels-last, all rows in one batch, no autograd."""
    model, updates, weights, x, y = cases.load(name, cache)
    model, weights = model.to(memory_format=torch.channels_last), torch.tensor(weights).float()
    own = {key: model.state_dict()[key] for key in updates[0]}
    start = {key: tensor.clone() for key, tensor in own.items()}
    stacked = {key: torch.stack([update[key].flatten() for update in updates]) for key in own}
    for module in model.modules():
        if isinstance(module, torch.nn.ReLU):
            module.inplace = True

    @torch.inference_mode()
    def utility(members):
        mix = weights * torch.as_tensor(members)
        mix /= mix.sum().clamp(min=1)
        for key, tensor in own.items():
            torch.add(start[key], (mix @ stacked[key]).view(tensor.shape), out=tensor)
            if key.endswith("running_var"):
                tensor.clamp_(min=0)
        return METRICS[cases.CASES[name].metric](model(x), y).item()

    return utility


def shapiq_values(method, n, game, budget, seed):
    """Paired sampling. The empty coalition is given everyone's score, and its jump is shared out afterwards."""
    import shapiq.approximator

    nobody, everyone = game(np.zeros(n, bool)), game(np.ones(n, bool))

    def shifted(coalitions):
        return np.array([game(members) - everyone if members.any() else 0.0 for members in np.atleast_2d(coalitions)])

    kind, _, proxy = method.removesuffix("-ends").partition("-")
    settings = {"index": "SV", "pairing_trick": True, "random_state": seed} | ({"proxy_model": proxy} if proxy else {})
    if method.endswith("-ends"):  # more of the smallest and largest coalitions than by default: the best weights tried
        sizes = np.arange(n + 1.0)
        settings["sampling_weights"] = np.maximum(sizes * (n - sizes), 1) ** -2
    found = getattr(shapiq.approximator, kind)(n, **settings).approximate(budget, shifted)
    return np.array([found[(seller,)] for seller in range(n)]) + (everyone - nobody) / n


def pydvl_values(method, n, game, budget, seed):
    """Truncated Monte-Carlo with the same shift. Truncation is off: its bias alone exceeds the error that is wanted."""
    from pydvl.valuation import Dataset, MinUpdates, NoTruncation, TMCShapleyValuation
    from pydvl.valuation.utility.base import UtilityBase

    nobody, everyone = game(np.zeros(n, bool)), game(np.ones(n, bool))

    class Utility(UtilityBase):
        def __call__(self, sample):
            if sample is None or not len(sample.subset):
                return 0.0
            members = np.zeros(n, bool)
            members[sample.subset] = True
            return game(members) - everyone

    valuation = TMCShapleyValuation(Utility(), NoTruncation(), MinUpdates(max(2, budget // n)), seed=seed)
    result = valuation.fit(Dataset(np.zeros((n, 1)), np.zeros(n))).result
    return result.values[np.argsort(result.indices)] + (everyone - nobody) / n


def run(method, n, utility, budget, seed):
    """Run one peer, and return its values, the distinct coalitions that it scored, and its CPU seconds."""
    known, bits = {}, 1 << np.arange(n)

    def game(members):
        key = int(bits @ members)
        if key not in known:
            known[key] = utility(members)
        return known[key]

    began = time.process_time()
    values = (pydvl_values if method == "TMC" else shapiq_values)(method, n, game, budget, seed)
    return {"values": values.tolist(), "evaluations": len(known), "seconds": time.process_time() - began}


def main():
    """Answers each line of standard input, a request in JSON, with one line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case")
    parser.add_argument("cache", type=Path)
    options = parser.parse_args()
    n, table = cases.CASES[options.case].sellers, np.load(options.cache / f"{options.case}.npy")
    utility, bits, rng = torch_utility(options.case, options.cache), 1 << np.arange(n), np.random.default_rng(0)
    utility(np.ones(n, bool))
    for line in sys.stdin:
        request = json.loads(line)
        if "time" in request:  # also shows that the table holds what the plain utility gives
            coalitions, began = rng.random((request["time"], n)) < 0.5, time.process_time()
            gap = max(abs(utility(members) - table[bits @ members]) for members in coalitions)
            answer = {"seconds": (time.process_time() - began) / len(coalitions), "gap": gap}
        else:
            scores = utility if request["live"] else lambda members: table[bits @ members]
            answer = run(request["method"], n, scores, request["budget"], request["seed"])
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
