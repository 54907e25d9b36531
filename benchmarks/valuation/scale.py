"""CPU time and peak memory of value_sellers as sellers and models grow. Each size runs in a process of its own."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import cases
import torch
import truth
from torch import nn

from trainer.valuation import value_sellers


class Block(nn.Module):
    """ResNet's basic block."""

    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(normed(inputs, outputs, 3, stride), nn.ReLU(), normed(outputs, outputs, 3, 1))
        self.skip = normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu()


def normed(inputs, outputs, size, stride):
    """A convolution followed by BatchNorm."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


def resnet18():
    """ResNet-18 for images of one channel and ten classes."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem = normed(1, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(
        *stem, *map(Block, widths, widths[1:]), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    )


SIZES = {f"mlp-{n}": cases.Case(cases.mlp, cases.digits, "accuracy", n, rounds=1) for n in (5, 20, 100, 1000)}
SIZES["resnet-20"] = cases.Case(resnet18, cases.digits, "log_loss", 20, 1000, 0.01, 1, head_start=320, samples=128)
cases.CASES |= SIZES


def prepare(name, options):
    """Train a game and cache it, so that training does not count towards the measured peak."""
    torch.set_num_threads(1)
    cases.load(name, options.cache, options.data)


def measure(name, options):
    """Value a cached game, and return its row of the table."""
    torch.set_num_threads(1)
    arguments = cases.load(name, options.cache)
    size = sum(change.nbytes for update in arguments[1] for change in update.values()) / 1e6
    began = time.process_time()
    found = value_sellers(*arguments, metric=SIZES[name].metric, tolerance=options.tolerance)
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    ending = "exact" if found.exact else "capped" if found.capped else f"{found.share_stderr.max():.4f}"
    return f"| {name} | {seconds:.2f} | {found.evaluations} | {ending} | {size:.0f} | {peak:.0f} |"


if __name__ == "__main__":
    parser = truth.parser(__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES))
    parser.add_argument("--tolerance", type=float, default=0.005)
    options = parser.parse_args()
    print("| Game | Seconds | Evaluations | Largest standard error of a share | Updates, MB | Peak, MB |")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in options.sizes:
            pool.submit(prepare, name, options).result()
            print(pool.submit(measure, name, options).result(), flush=True)
