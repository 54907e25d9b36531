"""What the first dense layer of a default update gives away, by the number of rows behind it.

python benchmarks/reconstruction.py --data DATA [attack] [cost]

The attack divides the change of each unit's weights by the change of its bias, which gives a row back if that row alone
drove the unit. Under Adam it gives the row's signs: an image's outline, or which of a table's cells are above average.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scenarios import beijing, mnist, parser, rows_of, table, take

from trainer.task import update
from trainer.task.bundle import ValidationBundle
from trainer.task.task_file import TaskFile
from trainer.training import exposure

SIZES = (2, 5, 10, 20, 30, 50, 70, 120, 1000)
DRAWS = 10
NEAR = 0.1  # a guess counts if its error is under this part of the row's distance from the mean row
HEART = ["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"]


def heart(data):
    """The default task on one hospital's patients, and the patients of three others."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, hospitals in {"buyer": ["hungarian"], "sellers": ["cleveland", "va", "switzerland"]}.items():
            lines = [
                line for each in hospitals for line in (data / f"heart/processed.{each}.data").read_text().splitlines()
            ]
            rows = [
                [*cells[:10], str(int(cells[-1] != "0"))]
                for cells in (line.replace(",", " ").split() for line in lines if line)
            ]
            (folder / f"{name}.csv").write_text("\n".join(map(",".join, [[*HEART, "disease"], *rows])))
        recipe = {"validation": "buyer.csv", "target": "disease", "numbers": HEART, "missing": ["-9"]}
        bundle = ValidationBundle.from_task(
            TaskFile.parse({"version": 1, "metric": "accuracy", "data": recipe}, ""), folder
        )
        return bundle, rows_of(bundle, folder / "sellers.csv")


def air(data):
    """The default model and training on the air-quality recipe, and one station's rows."""
    bundle, stations = beijing(data, 1, model={}, training={})
    return bundle, *stations.values()


CASES = {
    "heart": heart,
    "air": air,
    "MNIST": mnist,
    "MNIST, cnn": lambda data: mnist(data, model={"architecture": "cnn"}),
}


def starts(data):
    """Yield each case's name, optimiser, first model and rows."""
    for name, case in CASES.items():
        bundle, rows = case(data)
        for optimizer in ("sgd", "adam"):
            settings = bundle.spec.training.model_copy(update={"optimizer": optimizer})
            spec = bundle.spec.model_copy(update={"training": settings})
            yield name, optimizer, replace(bundle.checkpoint, spec=spec), rows


def moved(model, deltas):
    """The model plus the mean of these updates."""
    return model.with_weights({n: model.weights[n] + sum(d[n] for d in deltas) / len(deltas) for n in deltas[0]})


def guarded(model, delta, rows):
    """The update as a seller's daemon sends it."""
    return exposure.withhold_units(model.spec.graph, model.weights, delta, rows, model.spec.training)


def seen(model, rows):
    """What the attack aims at: the dense layer's inputs, or under Adam their signs."""
    graph = model.spec.graph
    inputs = torch.cat([*exposure.layer_inputs(graph, model.weights, rows.x, exposure.first_dense_layer(graph))])
    return (inputs.sign() if model.spec.training.optimizer == "adam" else inputs).double()


def recovered(model, delta, targets, mean):
    """How many of the targets some unit gives back."""
    layer = exposure.first_dense_layer(model.spec.graph)
    guesses = delta[f"{layer}.weight"].double() / delta[f"{layer}.bias"][:, None]
    errors = torch.cdist(targets, guesses.nan_to_num(1e9, 1e9, 1e9)).amin(1)
    return int((errors < NEAR * (targets - mean).norm(dim=1)).sum())


def attack(data):
    """Rows recovered from one update, as trained and as sent: a mean over draws, at the worse of two models.

    One model is the first. The other has had three rounds on other rows. The last column counts the hits, in all the
    updates as trained, among as many rows that they were not trained on.
    """
    lines = []
    for name, optimizer, first, rows in starts(data):
        rng = np.random.default_rng(1)
        others, pool = np.split(rng.permutation(len(rows)), [min(3000, len(rows) // 3)])
        later, cells, chance = first, [], 0
        for seed in range(3):
            later = moved(later, [update.train(later, take(rows, others), seed=seed).delta])
        means = {model: seen(model, take(rows, others)).mean(0) for model in (first, later)}
        for size in SIZES:
            if 2 * size > len(pool):
                cells.append("")
                continue
            found = np.zeros((2, 2))
            for place, (model, mean) in enumerate(means.items()):
                for seed in range(DRAWS):
                    own, unused = (take(rows, part) for part in rng.choice(pool, (2, size), replace=False))
                    delta, targets = update.train(model, own, seed=seed).delta, seen(model, own)
                    found[place] += [recovered(model, d, targets, mean) for d in (delta, guarded(model, delta, own))]
                    chance += recovered(model, delta, seen(model, unused), mean)
            cells.append("{:g} / {:g}".format(*found.max(0) / DRAWS))
        lines.append([name, optimizer, *cells, chance])
    return table(["Data", "Optimiser", *(f"{size:,}" for size in SIZES), "Chance"], lines)


def cost(data):
    """The error on unused rows after ten rounds of plain averaging among four small sellers, over three seeds."""
    lines = []
    for name, optimizer, first, rows in starts(data):
        errors, withheld = np.zeros((3, 2)), []
        for seed, place in np.ndindex(errors.shape):
            order, model = np.random.default_rng(seed).permutation(len(rows)), first
            sellers, test = [take(rows, part) for part in np.split(order[:400], 4)], take(rows, order[400:5400])
            for number in range(10):
                deltas = [update.train(model, own, seed=number).delta for own in sellers]
                if place:
                    sent = [guarded(model, *pair) for pair in zip(deltas, sellers, strict=True)]
                    bias = f"{exposure.first_dense_layer(model.spec.graph)}.bias"
                    withheld += [(a[bias] != b[bias]).float().mean() for a, b in zip(sent, deltas, strict=True)]
                    deltas = sent
                model = moved(model, deltas)
            outputs = model.module().eval()(torch.from_numpy(test.x)).detach().numpy()
            classifies = model.spec.recipe.classifies
            errors[seed, place] = np.mean(outputs.argmax(1) != test.y if classifies else abs(outputs[:, 0] - test.y))
        lines.append([name, optimizer, f"{np.mean(withheld):.1%}", *(f"{each:.4f}" for each in errors.mean(0))])
    return table(["Data", "Optimiser", "Units withheld", "Error as trained", "Error as sent"], lines)


if __name__ == "__main__":
    parts = {"attack": attack, "cost": cost}
    options = parser(__doc__)
    options.add_argument("parts", nargs="*", metavar="PART", help="attack or cost; both by default")
    arguments = options.parse_args()
    for part in arguments.parts or parts:
        print(parts[part](arguments.data), end="\n\n", flush=True)
