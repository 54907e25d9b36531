"""Scores of a task's models on its pricing rows, and the baseline that they must beat."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from trainer import valuation
from trainer.base import metrics
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.valuation import Readout, Score
from trainer.valuation.scoring import ValidationTargets

LARGEST_SCORE = 1e12


@dataclass(frozen=True, eq=False)
class Scorer:
    """The buyer's bundle, with where one member runs its models."""

    bundle: ValidationBundle
    device: str = "cpu"
    scheduler: str | None = None

    @property
    def metric(self) -> metrics.Metric:
        """The task's metric."""
        return metrics.named(self.bundle.spec.metric)

    def keywords(self, chosen: np.ndarray) -> dict[str, Any]:
        """These validation rows, as keywords for the functions of `trainer.valuation`."""
        rows = self.bundle.validation.take(chosen)
        common = {"x": rows.x, "metric": self.bundle.spec.metric, "device": self.device}
        if rows.truth is None or rows.offset is None:
            return common | {"y": rows.y, "readout": None}
        return common | {"y": rows.truth, "readout": Readout(rows.scale, rows.offset, rows.bounds)}

    def score(self, model: Checkpoint) -> Score | None:
        """The model's score on the pricing rows, or None if it is not finite or is over LARGEST_SCORE."""
        if not all(tensor.isfinite().all() for tensor in model.trained.values()):
            return None
        found = valuation.score(model.module(), **self.keywords(self.bundle.pricing))
        return found if abs(found.value) < LARGEST_SCORE else None

    @cached_property
    def initial(self) -> Score:
        """The starting model's score."""
        if (found := self.score(self.bundle.checkpoint)) is None:
            raise InputError("the starting model's score is not finite, or is over 1e12; scale the inputs and target")
        return found

    @cached_property
    def alternatives(self) -> dict[str, Score]:
        """The score of each thing that the buyer could have had alone."""
        bundle, found = self.bundle, {"the starting model": self.initial}
        own = [score for each in bundle.own_models if (score := self.score(bundle.checkpoint.with_weights(each)))]
        if own:
            found["training on the buyer's own rows"] = max(own, key=lambda score: self.metric.signed(score.value))
        found["a constant"] = self._of_outputs(self._constant(bundle.validation.take(bundle.steering)))
        if bundle.validation.reference is not None:
            found["the reference column"] = self._of_outputs(bundle.validation.reference[None, bundle.pricing])
        return found

    @property
    def baseline_source(self) -> str:
        """Which of the alternatives is best."""
        return max(self.alternatives, key=lambda name: self.metric.signed(self.alternatives[name].value))

    @property
    def baseline(self) -> Score:
        """The score of the best alternative."""
        return self.alternatives[self.baseline_source]

    def tolerance(self, score: float) -> float:
        """How far two honest members' scores may differ: two rows' worth of accuracy, else a part in 10,000."""
        if self.metric.counts:
            return max(2 / len(self.bundle.pricing), 1e-4)
        return max(1e-4 * abs(score), 1e-6 * abs(self.initial.value), 1e-9)

    def _constant(self, rows: Examples) -> np.ndarray:
        """The outputs that suit these rows best while ignoring their inputs, as a column."""
        if rows.truth is None:
            return np.log(np.bincount(rows.y, minlength=self.bundle.spec.graph.outputs) + 0.5)[:, None]
        return np.array([[rows.truth.mean() if self.metric.rooted else np.median(rows.truth)]])

    def _of_outputs(self, outputs: np.ndarray) -> Score:
        """The score of logits, or of predictions in the target's units, of shape (outputs, 1 or pricing rows)."""
        bundle = self.bundle
        y, readout = self.keywords(bundle.pricing)["y"], Readout(bounds=bundle.validation.bounds)
        targets = ValidationTargets(y, bundle.spec.metric, readout, torch.device("cpu"))
        predictions = torch.from_numpy(outputs).expand(-1, len(y))[None]
        return targets.score(targets.losses(predictions, torch.arange(len(y)))[0].double().numpy())
