"""Local training against the loops that people write by hand, and FedAvg's accuracy under the default settings.

python benchmarks/training.py speed
python benchmarks/training.py accuracy --data FOLDER

`speed` runs on simulated rows. For `accuracy`, FOLDER/mnist holds MNIST's four original files (LeCun, Cortes, Burges).
"""

import argparse
import itertools
import math
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from trainer.data import Examples, fit, load
from trainer.data.recipe import Recipe
from trainer.data.settings import DataSettings
from trainer.data.source import Source
from trainer.models import build, create
from trainer.models.settings import ModelSettings
from trainer.training import train
from trainer.training.settings import TrainingSettings

REPEATS = 3
MNIST = (1, 28, 28)
CASES = [  # architecture, sample shape, hidden widths, channels, batch, rows
    ("mlp", MNIST, (128,), (), 32, 8192),
    ("mlp", MNIST, (128,), (), 256, 16384),
    ("mlp", MNIST, (200, 200), (), 10, 2000),
    ("mlp", MNIST, (1024, 512), (), 128, 2048),
    ("mlp", (40,), (64, 32), (), 64, 16384),
    ("cnn", MNIST, (128,), (8, 16), 32, 2048),
    ("cnn", MNIST, (128,), (8, 16), 4, 512),
    ("cnn", MNIST, (128,), (32, 64), 128, 768),
    ("cnn", (3, 32, 32), (256,), (16, 32, 64), 64, 768),
]


def plain_torch_model(shape, hidden, channels):
    """The same layers in the same order as the built-in model."""
    convolutions = []
    for inputs, outputs in itertools.pairwise((shape[0], *channels)):
        convolutions += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        shape = (outputs, shape[1] // 2, shape[2] // 2)
    widths = itertools.pairwise((math.prod(shape), *hidden))
    dense = [layer for inputs, outputs in widths for layer in (nn.Linear(inputs, outputs), nn.ReLU())]
    return nn.Sequential(*convolutions, nn.Flatten(), *dense, nn.Linear(hidden[-1], 10))


def loop(model, x, y, batch, tuned):
    """One epoch. `tuned` indexes the tensors directly, fuses the optimiser and puts channels last."""
    if tuned:
        model = model.to(memory_format=torch.channels_last)
        batches = ((x[rows], y[rows]) for rows in torch.randperm(len(x)).split(batch))
    else:
        batches = DataLoader(TensorDataset(x, y), batch, shuffle=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=tuned or None)
    for inputs, classes in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), classes).backward()
        optimizer.step()


def compare(architecture, shape, hidden, channels, batch, rows):
    """The least CPU seconds of each way, taken in turns on simulated rows."""
    recipe = Recipe(inputs="numbers", shape=shape, classes=tuple("0123456789"))
    model = ModelSettings(architecture=architecture, hidden=hidden, channels=channels or (1,))
    graph, weights = create(model, recipe, Path())
    assert graph.parameters == sum(each.numel() for each in plain_torch_model(shape, hidden, channels).parameters())
    x, y = torch.randn(rows, *shape), torch.randint(10, (rows,))
    settings = TrainingSettings(batch_size=batch, min_steps=1, learning_rate=0.01, passes=1)  # as the loops make
    ways = [
        lambda: train(graph, weights, Examples(x.numpy(), y.numpy()), settings, metric="accuracy", seed=0),
        lambda: loop(plain_torch_model(shape, hidden, channels), x, y, batch, tuned=False),
        lambda: loop(plain_torch_model(shape, hidden, channels), x, y, batch, tuned=True),
    ]
    seconds = np.zeros((REPEATS, len(ways)))
    for repeat, way in np.ndindex(seconds.shape):
        start = time.process_time()
        ways[way]()
        seconds[repeat, way] = time.process_time() - start
    return seconds.min(0)


def speed():
    """Print a table of training speed for each of CASES."""
    print("| Model | Sample | Batch | Rows a second | Against DataLoader | Against a tuned loop |")
    print("|---|---|---|---|---|---|")
    for case in CASES:
        architecture, shape, hidden, channels, batch, rows = case
        ours, usual, tuned = compare(*case)
        name = f"{architecture} {'-'.join(map(str, (*channels, *hidden)))}"
        cells = (
            name,
            "x".join(map(str, shape)),
            batch,
            f"{rows / ours:,.0f}",
            f"{usual / ours:.2f}x",
            f"{tuned / ours:.2f}x",
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def accuracy(folder, seeds):
    """Five sellers hold 55,000 of MNIST's training images, 3:3:2:1:1, for ten rounds."""
    recipe, statistics, test = fit(DataSettings(validation=next(folder.glob("t10k-images*")).name), folder)
    images = load(Source(path=next(folder.glob("train-images*"))), recipe, statistics)
    ends = np.cumsum([0, 3, 3, 2, 1, 1]) * 5500
    sellers = [Examples(images.x[start:stop], images.y[start:stop]) for start, stop in itertools.pairwise(ends)]
    for seed in range(seeds):
        graph, weights = create(ModelSettings(seed=seed), recipe, folder)
        turns = itertools.count(1000 * seed)
        for _ in range(10):
            local = [train(graph, weights, e, TrainingSettings(), metric="accuracy", seed=next(turns)) for e in sellers]
            parts = list(zip(local, np.diff(ends) / ends[-1], strict=True))
            weights = {name: sum(each[name] * part for each, part in parts) for name in weights}
        hits = build(graph, weights)(torch.from_numpy(test.x)).argmax(1).numpy() == test.y
        print(f"seed {seed}: test accuracy {hits.mean():.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="what", required=True)
    commands.add_parser("speed")
    on_mnist = commands.add_parser("accuracy")
    on_mnist.add_argument("--data", type=Path, required=True, help="a folder with MNIST's files in mnist/")
    on_mnist.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    speed() if arguments.what == "speed" else accuracy(arguments.data / "mnist", arguments.seeds)
