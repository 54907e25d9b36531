"""Scores of a task's models on its validation set."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trainer import valuation
from trainer.base import metrics
from trainer.base.errors import InputError
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.valuation import Readout, Score

LARGEST_SCORE = 1e12


@dataclass(frozen=True, eq=False)
class Scorer:
    job: ValidationBundle
    device: str = "cpu"
    scheduler: str | None = None

    @property
    def metric(self) -> metrics.Metric:
        return metrics.named(self.job.spec.metric)

    @cached_property
    def secret(self) -> bytes:
        """The same for the buyer and every member, and unknown to sellers."""
        rows = self.job.validation
        return hashlib.sha256(rows.x[:64].tobytes() + rows.y.tobytes()).digest()

    def rows(self, chosen: Any = slice(None)) -> dict[str, Any]:
        """Validation rows, as keywords for the functions of trainer.valuation."""
        rows = self.job.validation
        common = {"x": rows.x[chosen], "metric": self.job.spec.metric, "device": self.device}
        if rows.truth is None or rows.offset is None:
            return common | {"y": rows.y[chosen], "readout": None}
        return common | {"y": rows.truth[chosen], "readout": Readout(rows.scale, rows.offset[chosen], rows.bounds)}

    def score(self, checkpoint: Checkpoint) -> Score | None:
        """None for a model that has blown up."""
        if not all(tensor.isfinite().all() for tensor in checkpoint.trained.values()):
            return None
        found = valuation.score(checkpoint.module(), **self.rows())
        return found if abs(found.value) < LARGEST_SCORE else None

    @cached_property
    def baseline(self) -> Score:
        """The better of the starting model's score and the reference's."""
        initial = self.score(self.job.checkpoint)
        if initial is None:
            raise InputError("the starting model's score is not finite, or is over 1e12; scale the inputs and target")
        if self.job.validation.reference is None:
            return initial
        rows = self.rows()
        rows["readout"] = Readout(0.0, self.job.validation.reference, self.job.validation.bounds)
        reference = valuation.score(self.job.checkpoint.module(), **rows)
        return max(initial, reference, key=lambda found: self.metric.signed(found.value))

    def tolerance(self, score: float) -> float:
        """How far two honest members' scores may differ: two rows' worth of accuracy, else a part in 10,000."""
        if self.job.spec.metric == "accuracy":
            return max(2 / len(self.job.validation), 1e-4)
        return max(1e-4 * abs(score), 1e-6 * abs(self.baseline.value), 1e-9)
