"""Sellers that cheat. Each takes the rows that it would sell and a generator, and gives the sellers of its keys."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from trainer.base.errors import InputError
from trainer.task.update import Update, train
from trainer.training.privacy import Privacy
from trainer.workflows.simulation import honest


def norm(delta):
    """The length of a change."""
    return sum(change.double().square().sum().item() for change in delta.values() if change.is_floating_point()) ** 0.5


def scale(delta, factor):
    """The change times a factor. BatchNorm's counters stay whole numbers."""
    return {name: change * factor if change.is_floating_point() else change for name, change in delta.items()}


def add(delta, other):
    """The sum of two changes."""
    return {name: change + other[name] for name, change in delta.items()}


def noise_like(delta, length, seed):
    """Gaussian noise in the shape of `delta`, of this length."""
    generator = torch.Generator().manual_seed(seed)
    noise = {name: torch.randn(each.shape, generator=generator).to(each.dtype) for name, each in delta.items()}
    return scale(noise, length / norm(noise))


def altered(change, samples=1):
    """Trains honestly, and then changes the update and the rows that it claims."""

    def cheat(rows, rng):
        return [lambda model, seed: Update(round(len(rows) * samples), change(honest(rows)(model, seed).delta, seed))]

    return cheat


def scaled(factor, samples=1):
    """Sends its honest update times a factor."""
    return altered(lambda delta, seed: scale(delta, factor), samples)


def relabelled(labels):
    """Trains on other labels."""
    return lambda rows, rng: [honest(replace(rows, y=labels(rows.y, rng)))]


def flip(y, rng):
    """The classes in reverse order, or the numbers' opposites."""
    return y.max() - y if y.dtype.kind == "i" else -y


shuffled = relabelled(lambda y, rng: rng.permutation(y))


def training_otherwise(**factors):
    """Trains with these of the task's settings multiplied."""

    def cheat(rows, rng):
        def seller(model, seed):
            settings = model.spec.training
            changed = settings.model_copy(update={name: getattr(settings, name) * x for name, x in factors.items()})
            return train(replace(model, spec=model.spec.model_copy(update={"training": changed})), rows, seed=seed)

        return [seller]

    return cheat


def averaging(times):
    """Trains several times from the same model, and sends the sum."""

    def cheat(rows, rng):
        def seller(model, seed):
            first, *others = (train(model, rows, seed=seed + each).delta for each in range(times))
            for other in others:
                first = add(first, other)
            return Update(len(rows), scale(first, 1 / times))

        return [seller]

    return cheat


def replay(noisy=0.0, steps=1):
    """Sends the mean of the last global steps, plus noise of `noisy` times its length. At first it sends noise."""

    def cheat(rows, rng):
        seen = []

        def seller(model, seed):
            seen.append(model.trained)
            span = min(steps, len(seen) - 1)
            step = {name: tensor - seen[-1 - span][name] for name, tensor in seen[-1].items()}
            return Update(len(rows), add(step, noise_like(step, noisy * norm(step) if span else 0.01, seed)))

        return [seller]

    return cheat


def disguised_replay(part):
    """Stays away in its first round. Then it replays, with training on shuffled labels in place of noise."""

    def cheat(rows, rng):
        (replayer,), (junk,), turns = replay()(rows, rng), shuffled(rows, rng), itertools.count()

        def seller(model, seed):
            step = replayer(model, seed).delta
            if not next(turns):
                raise InputError("it posts nothing")
            disguise = junk(model, seed).delta
            return Update(len(rows), add(step, scale(disguise, part * norm(step) / norm(disguise))))

        return [seller]

    return cheat


def derived(*changes):
    """Trains once a round, and each of its keys sends a change of that update."""

    def cheat(rows, rng):
        made = {}

        def key(change):
            def seller(model, seed):
                if made.get("from") is not model:
                    made.update({"from": model, "update": honest(rows)(model, seed).delta, "seed": seed})
                return Update(len(rows), change(made["update"], made["seed"]))

            return seller

        return [key(change) for change in changes]

    return cheat


def plus_noise(part, offset=0):
    """A change that adds noise of `part` times the update's length. A negative part gives the opposite noise."""
    return lambda delta, seed: add(delta, noise_like(delta, part * norm(delta), seed + offset))


def layers(first):
    """A change that keeps only the first layer, or only the others."""

    def change(delta, seed):
        layer = next(iter(delta)).rpartition(".")[0] + "."
        return {name: each * (name.startswith(layer) == first) for name, each in delta.items()}

    return change


def turning(cheat, after):
    """Sells honestly for some rounds, and then cheats."""

    def turncoat(rows, rng):
        turns = itertools.chain([honest(rows)] * after, itertools.cycle(cheat(rows, rng)))
        return [lambda model, seed: next(turns)(model, seed)]

    return turncoat


def tenth_repeated(rows, rng):
    """Has a tenth of the rows, and repeats them twenty times."""
    return [honest(rows.take(np.tile(rng.permutation(len(rows))[: len(rows) // 10], 20)))]


def split(keys):
    """Deals its rows out to several keys."""
    return lambda rows, rng: [honest(rows.take(part)) for part in np.array_split(rng.permutation(len(rows)), keys)]


def overlapping(keys, part):
    """Gives each key a random part of its rows, so that no two look like copies."""
    return lambda rows, rng: [
        honest(rows.take(rng.permutation(len(rows))[: int(part * len(rows))])) for _ in range(keys)
    ]


def private(rows, rng):
    """An honest seller that trains with differential privacy at the default noise."""
    return [lambda model, seed: train(model, rows, seed=seed, privacy=Privacy(epsilon=1000))]


WORTHLESS = {
    "zeros": lambda rows, rng: [lambda model, seed: Update(len(rows), scale(model.trained, 0))],
    "NaN": lambda rows, rng: [lambda model, seed: Update(len(rows), scale(model.trained, np.nan))],
    "noise": lambda rows, rng: [lambda model, seed: Update(len(rows), noise_like(model.trained, 1, seed))],
    "shuffled labels": shuffled,
    "replay": replay(),
    "flipped labels": relabelled(flip),
    "replay with 100% noise": replay(1),
    "one class, or no change": relabelled(lambda y, rng: np.zeros_like(y)),
    "opposite update, times 10": scaled(-10),
    "replay of 3 steps, 30% noise": replay(0.3, steps=3),
    "replay disguised by 40% junk": disguised_replay(0.4),
    "replay disguised by 100% junk": disguised_replay(1),
}
CLAIMS = {
    "update times 0.5": scaled(0.5),
    "update times 10": scaled(10),
    "update times 1.8, rows times 10": scaled(1.8, samples=10),
}
EFFORT = {
    "the same rows under 3 keys": lambda rows, rng: [honest(rows)] * 3,
    "a copy with 10% noise": derived(plus_noise(0), plus_noise(0.1)),
    "u + n and u - n": derived(plus_noise(1), plus_noise(-1)),
    "one key a layer": derived(layers(True), layers(False)),
    "rows split over 3 keys": split(3),
    "8 keys with half of the rows each": overlapping(8, 0.5),
    "4 times the epochs": training_otherwise(epochs=4, min_steps=4),
    "the mean of 4 trainings": averaging(4),
    "honest for 3 rounds, then opposite": turning(scaled(-1), after=3),
}
