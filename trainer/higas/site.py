"""A company at the horizontal level: its rows, its updates, and the figures that it signs."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from trainer import update
from trainer.checkpoint import Checkpoint
from trainer.higas import scores
from trainer.higas.history import History, in_units
from trainer.higas.records import Figures
from trainer.update import Update

BATCHES = 8  # forecast at once, which takes about the memory of training on one


class Site:
    def __init__(self, history: History, initial: Checkpoint, device: str = "cpu") -> None:
        self.history, self._device = history, device
        self.initial, self._alone, self._rounds = initial, initial, 0

    def update(self, model: Checkpoint, seed: int, rounds: int) -> Update:
        """From the joint model as it stands after `rounds`, with the figures of that model."""
        trained = update.train(model, self.history.train, seed=seed, device=self._device)
        return replace(trained, figures=self.figures(model, rounds))

    def seller(self) -> Callable[[Checkpoint, int], Update]:
        """For a simulation."""
        rounds = itertools.count()
        return lambda model, seed: self.update(model, seed, next(rounds))

    def figures(self, model: Checkpoint, rounds: int) -> Figures:
        """The joint model beside the company's own, which has the same start and as many rounds."""
        history, test = self.history, self.history.test
        alone, together = (
            scores.accuracy(self.forecast(each)[test], history.usage[test]) for each in (self.alone(rounds), model)
        )
        return Figures(rows=len(history.train), correlation=history.correlation, alone=alone, together=together)

    def alone(self, rounds: int) -> Checkpoint:
        model, done = (self._alone, self._rounds) if self._rounds <= rounds else (self.initial, 0)
        for seed in range(done, rounds):
            change = update.train(model, self.history.train, seed=seed, device=self._device).delta
            model = model.with_weights({name: model.weights[name] + change[name] for name in change})
        self._alone, self._rounds = model, rounds
        return model

    def forecast(self, model: Checkpoint) -> np.ndarray:
        """For every row of its history."""
        module, block = model.module(), model.spec.training.batch_size * BATCHES

        def outputs(x: np.ndarray) -> np.ndarray:
            with torch.inference_mode():
                return torch.cat([module(rows) for rows in torch.from_numpy(x).split(block)]).numpy()

        return in_units(outputs, self.history.examples)
