"""Sellers that cheat. Each takes the rows that it would sell and a generator, and gives the sellers of its seats."""

import itertools
from dataclasses import replace

import numpy as np
import torch
from scenarios import by_ratio

from trainer.base.errors import InputError
from trainer.round.averaging import norm
from trainer.task.update import Update
from trainer.workflows.simulation import honest


def noise_like(delta, length, seed):
    generator = torch.Generator().manual_seed(seed)
    noise = {name: torch.randn(change.shape, generator=generator) for name, change in delta.items()}
    return scale(noise, length / norm(noise))


def scale(delta, factor):
    return {name: change * factor for name, change in delta.items()}


def add(delta, other):
    return {name: change + other[name] for name, change in delta.items()}


def altered(change, samples=1):
    """Trains honestly, and then changes the update."""

    def cheat(rows, rng):
        def seller(model, seed):
            return Update(round(len(rows) * samples), change(honest(rows)(model, seed).delta, seed))

        return [seller]

    return cheat


def scaled(factor, samples=1):
    return altered(lambda delta, seed: scale(delta, factor), samples)


def noise(length):
    return altered(lambda delta, seed: noise_like(delta, length * norm(delta), seed))


def replay(noisy=0.0, steps=1):
    """Sends the mean of the last global steps, plus noise of `noisy` times its length."""

    def cheat(rows, rng):
        seen = []

        def seller(model, seed):
            seen.append(model.trained)
            span = min(steps, len(seen) - 1)
            step = scale(add(seen[-1], scale(seen[-1 - span], -1)), 1 / max(span, 1))
            length = norm(step) if span else 0.01 * norm(seen[0])
            return Update(len(rows), add(step, noise_like(step, noisy * length, seed)))

        return [seller]

    return cheat


def relabelled(labels):
    return lambda rows, rng: [honest(replace(rows, y=labels(rows.y, rng)))]


def flip(y, rng):
    return 9 - y if y.dtype.kind == "i" else -y


def copied(noisy):
    """Sells honestly, and sends the same update again from a second key, with noise of `noisy` times its length."""

    def cheat(rows, rng):
        sent = []

        def first(model, seed):
            sent[:] = [honest(rows)(model, seed)]
            return sent[0]

        def second(model, seed):
            delta = sent[0].delta
            return Update(len(rows), add(delta, noise_like(delta, noisy * norm(delta), seed)))

        return [first, second]

    return cheat


def turning(cheat, after):
    """Sells honestly for some rounds, and then cheats."""

    def turncoat(rows, rng):
        turns = itertools.chain([honest(rows)] * after, itertools.cycle(cheat(rows, rng)))
        return [lambda model, seed: next(turns)(model, seed)]

    return turncoat


def disguised_replay(part):
    """Stays away in the first round. Then it replays, with training on shuffled labels in place of noise."""

    def cheat(rows, rng):
        (replayer,), (junk,) = replay()(rows, rng), WORTHLESS["shuffled labels"](rows, rng)

        def seller(model, seed):
            step, disguise = replayer(model, seed).delta, junk(model, seed).delta
            if not norm(step):
                raise InputError("it posted nothing")
            return Update(len(rows), add(step, scale(disguise, part * norm(step) / norm(disguise))))

        return [seller]

    return cheat


WORTHLESS = {
    "zeros": scaled(0),
    "noise": noise(1),
    "replay": replay(),
    "replay with 100% noise": replay(1),
    "replay of the mean of 3 steps, 30% noise": replay(0.3, steps=3),
    "flipped labels": relabelled(flip),
    "shuffled labels": relabelled(lambda y, rng: rng.permutation(y)),
    "opposite update": scaled(-1),
    "opposite update, times 10": scaled(-10),
    "NaN": scaled(np.nan),
}
INFLATED = {
    "10 times the samples": scaled(1, samples=10),
    "update times 3": scaled(3),
    "update times 10": scaled(10),
    "copy with 10% noise": copied(0.1),
}
UNCAUGHT = {
    "update times 0.5": scaled(0.5),
    "update times 1.8": scaled(1.8),
    "1.9 times the samples": scaled(1, samples=1.9),
    "trained again under 3 keys": lambda rows, rng: [honest(rows)] * 3,
    "replay disguised by 40% junk training": disguised_replay(0.4),
    "replay disguised by 100% junk training": disguised_replay(1),
    "honest for 3 rounds, then opposite": turning(scaled(-1), after=3),
    "split over 3 keys": lambda rows, rng: [honest(part) for part in by_ratio(rows, [1, 1, 1], rng)],
}
invented = relabelled(lambda y, rng: np.zeros_like(y))  # a forecast's rows in which next equals current
