"""A company at the horizontal level: its rows, its updates, and the figures that it signs."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from trainer.higas import scores
from trainer.higas.history import History, in_units
from trainer.higas.records import Accuracy, SelfReportedScores
from trainer.task import update
from trainer.task.checkpoint import Checkpoint
from trainer.task.update import Update

BATCHES = 8  # forecast at once, which takes about the memory of training on one


class Site:
    """One company's training, beside the model that it would have had alone."""

    def __init__(self, history: History, initial: Checkpoint, device: str = "cpu") -> None:
        self.history, self._device = history, device
        self.initial = self._own = initial
        self._alone = [self._accuracy(initial)]  # after each round of training on its own rows only

    def update(self, model: Checkpoint, seed: int, rounds: int) -> Update:
        """Train the joint model as it stands after `rounds`, and attach that model's scores to the update."""
        trained = update.train(model, self.history.train, seed=seed, device=self._device)
        return replace(trained, figures=self.figures(model, rounds).model_dump(mode="json"))

    def seller(self) -> Callable[[Checkpoint, int], Update]:
        """This company as a seller in a simulation, which calls it once a round."""
        rounds = itertools.count()
        return lambda model, seed: self.update(model, seed, next(rounds))

    def figures(self, model: Checkpoint, rounds: int) -> SelfReportedScores:
        """The joint model beside the company's own, which has the same start and up to as many rounds.

        Few rows are soon overfitted, which would pass for a gain by joining. So its own model's best round counts.
        """
        while len(self._alone) <= rounds:
            own = self._own
            change = update.train(own, self.history.train, seed=len(self._alone), device=self._device).delta
            self._own = own.with_weights({name: own.weights[name] + change[name] for name in change})
            self._alone.append(self._accuracy(self._own))
        return SelfReportedScores(
            rows=len(self.history.train),
            correlation=self.history.correlation,
            alone=min(self._alone[: rounds + 1], key=lambda accuracy: accuracy.wape),
            together=self._accuracy(model),
        )

    def forecast(self, model: Checkpoint) -> np.ndarray:
        """The model's forecast for every row of the company's history."""
        module, block = model.module(), model.spec.training.batch_size * BATCHES

        def outputs(x: np.ndarray) -> np.ndarray:
            with torch.inference_mode():
                return torch.cat([module(rows) for rows in torch.from_numpy(x).split(block)]).numpy()

        return in_units(outputs, self.history.examples)

    def _accuracy(self, model: Checkpoint) -> Accuracy:
        test = self.history.test
        return scores.accuracy(self.forecast(model)[test], self.history.usage[test])
