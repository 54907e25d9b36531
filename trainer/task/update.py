"""What a seller sends in a round: how its training changed the model."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field

from trainer import training
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.base.tensors import Weights
from trainer.data.examples import Examples
from trainer.higas.records import SelfReportedScores
from trainer.task.checkpoint import Checkpoint, load_trained
from trainer.task.spec import MAX_SAMPLES, Spec
from trainer.training.privacy import Privacy

MAX_CHANGE = 1e18  # keeps sums over all rounds and sellers finite
MAX_COUNT_CHANGE = 2**24  # keeps the average of an integer buffer exact


class _Header(Schema):
    version: Literal[1] = 1
    samples: int = Field(ge=0, le=MAX_SAMPLES, strict=True)
    figures: SelfReportedScores | None = None


@dataclass(frozen=True, eq=False)
class Update:
    samples: int
    delta: Weights
    figures: SelfReportedScores | None = None  # in a Hi-GAS task, what the company measured on its own rows

    def dumps(self) -> bytes:
        return tensors.dumps(self.delta, _Header(samples=self.samples, figures=self.figures).encode().decode())

    @classmethod
    def loads(cls, spec: Spec, raw: bytes) -> Self:
        if len(raw) > spec.max_update_bytes:
            raise InputError("the update is larger than the model; send one change for each trained tensor")
        header = _Header.parse(tensors.metadata(raw).encode(), "the update's header")
        update = cls(header.samples, load_trained(spec, raw), header.figures)
        update.check(spec)
        return update

    def check(self, spec: Spec) -> None:
        if self.samples < spec.min_samples:
            raise InputError(f"the task needs {spec.min_samples:,} samples and the update has fewer; use more rows")
        if (self.figures.rows if self.figures else None) != (self.samples if spec.higas else None):
            raise InputError("the update's figures do not fit the task; join a Hi-GAS task with `higas company`")
        for change in self.delta.values():
            least, most = (extreme.item() for extreme in change.aminmax())
            if not math.isfinite(least + most):
                raise InputError("the update holds NaN or infinity; check the rows for extreme values")
            if max(-least, most) > (MAX_CHANGE if change.is_floating_point() else MAX_COUNT_CHANGE):
                raise InputError("the update holds numbers too large to average; check the rows for extreme values")


def train(
    checkpoint: Checkpoint, examples: Examples, *, seed: int, device: str = "cpu", privacy: Privacy | None = None
) -> Update:
    spec = checkpoint.spec
    trained = training.train(
        spec.graph,
        checkpoint.weights,
        examples,
        spec.training,
        metric=spec.metric,
        seed=seed,
        device=device,
        privacy=privacy,
    )
    return Update(len(examples), {name: trained[name].cpu() - old for name, old in checkpoint.trained.items()})
