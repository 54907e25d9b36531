"""A quick look at mixes of a round's updates, on a sample of the validation rows, for the guards."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.round.state import State
from trainer.task.update import Update
from trainer.valuation import Game

FLOPS = 4 * 10**8
FEWEST_ROWS = 1000
MOST_OUTPUTS = 2**23
RARE = 20  # a class with fewer rows counts for less, so that no single row sways the skill
BLOWN_UP = -1e9


class Look(NamedTuple):
    skill: float  # 0 for a model that knows nothing of its inputs, and at most 1
    losses: np.ndarray  # one a row: log loss, or squared or absolute error
    confidence: float  # the mean probability given to the predicted class; 1 for numbers
    outputs: Tensor


class Probe:
    def __init__(self, state: State, updates: Mapping[int, Update], seed: int) -> None:
        scorer, rows, graph = state.scorer, state.scorer.job.validation, state.spec.graph
        count = min(max(FEWEST_ROWS, FLOPS // graph.flops), max(2, MOST_OUTPUTS // graph.outputs))
        keys = hashlib.shake_128(scorer.secret + str(seed).encode()).digest(8 * len(rows))
        chosen = np.argsort(np.frombuffer(keys, "<u8"), kind="stable")[:count]
        self.classifies, self._power = scorer.metric.classifies, 2 if scorer.metric.rooted else 1
        self._seats, self._y = sorted(updates), torch.from_numpy(rows.y[chosen])
        deltas = [updates[seat].delta for seat in self._seats]
        metric = "accuracy" if self.classifies else "mae"
        self._game = Game(state.current.module(), deltas, rows.x[chosen], self._y, metric=metric, device=scorer.device)
        self.noise = 2 / math.sqrt(len(chosen))  # a difference in skill that the choice of rows could make
        self.rounding = 1e-4  # one that another machine's arithmetic could make
        if self.classifies:
            counts = torch.bincount(self._y).double()
            weights = 1 / counts.clamp(min=RARE)
            weights /= (weights * counts).sum()
            self._weights, self._chance = weights[self._y], (weights * counts).max().item()
            self.rounding += 2 * self._weights.max().item()
            self.ignorant = -(counts / len(chosen))[self._y].log().numpy()  # the losses of the best constant
        else:
            middle = self._y.double().mean() if self._power == 2 else self._y.median()
            self.ignorant = ((self._y.double() - middle).abs() ** self._power).numpy()

    def looks(self, mixes: Sequence[Mapping[int, float]]) -> Iterator[Look]:
        """For each mix, the round's model plus the seats' updates times their factors."""
        batch = max(1, MOST_OUTPUTS // (self._game.rows * self._game.outputs))
        for first in range(0, len(mixes), batch):
            factors = [[mix.get(seat, 0.0) for seat in self._seats] for mix in mixes[first : first + batch]]
            for outputs in self._game.predictions(factors).cpu():
                yield self._look(outputs.T.double())

    def _look(self, outputs: Tensor) -> Look:
        if not outputs.isfinite().all():
            return Look(BLOWN_UP, np.full(len(outputs), -BLOWN_UP), 0.0, torch.zeros_like(outputs))
        if not self.classifies:
            losses = ((outputs[:, 0] - self._y).abs() ** self._power).numpy()
            return Look(max(1 - losses.mean() / (self.ignorant.mean() or 1), BLOWN_UP), losses, 1.0, outputs)
        logs = outputs.log_softmax(1)
        top, predicted = logs.max(1)
        skill = self._weights[predicted == self._y].sum().item() - self._chance
        losses = -logs.gather(1, self._y[:, None])[:, 0].numpy()
        return Look(skill, losses, top.exp().mean().item(), outputs - outputs.mean(1, keepdim=True))


def advantage(losses: np.ndarray, rival: np.ndarray) -> float:
    """By how many standard errors `losses` are below the rival's. Differences as small as rounding count for little."""
    gains = rival - losses
    return float(gains.mean() / (gains.std() / math.sqrt(len(gains)) + 1e-5 * np.abs(rival).mean() + 1e-30))
