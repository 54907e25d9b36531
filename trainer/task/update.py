"""What a seller sends in a round: how its training changed the model."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, JsonValue

from trainer import training
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.base.tensors import Weights
from trainer.data.examples import Examples
from trainer.task.checkpoint import Checkpoint, load_trained
from trainer.task.refusal import Refusal, RefusedUpdate
from trainer.task.spec import MAX_SAMPLES, Spec
from trainer.training.privacy import Privacy

MAX_CHANGE = 1e18  # keeps an update's length finite, and its inverse above zero, in float32
MIN_CHANGE = 1 / MAX_CHANGE
MAX_COUNT_CHANGE = 2**24  # keeps the average of an integer buffer exact


class _UpdateHeader(Schema):
    version: Literal[1] = 1
    samples: int = Field(ge=0, le=MAX_SAMPLES, strict=True)
    figures: dict[str, JsonValue] | None = None


@dataclass(frozen=True, eq=False)
class Update:
    """The change in each trained tensor. `samples` is the seller's own claim, and only has to reach `min_samples`."""

    samples: int
    delta: Weights
    figures: dict[str, JsonValue] | None = None  # what the seller reports of itself, where the pay rule asks for that

    def dumps(self) -> bytes:
        """The update as a safetensors file."""
        return tensors.dumps(self.delta, _UpdateHeader(samples=self.samples, figures=self.figures).encode().decode())

    @classmethod
    def loads(cls, spec: Spec, raw: bytes) -> Self:
        """Read another party's update. Raises RefusedUpdate unless it passes every check of form."""
        try:
            if len(raw) > spec.max_update_bytes:
                raise InputError("the update is larger than the model; send one change for each trained tensor")
            header = _UpdateHeader.parse(tensors.metadata(raw).encode(), "the update's header")
            update = cls(header.samples, load_trained(spec, raw), header.figures)
        except InputError as error:
            raise RefusedUpdate(Refusal.MALFORMED, str(error)) from None
        update.check(spec)
        return update

    def check(self, spec: Spec) -> None:
        """Raise RefusedUpdate unless the update has the model's tensors, in numbers that can be added up."""
        try:
            tensors.check_layout(tensors.layout(self.delta), {n: spec.graph.tensors[n] for n in spec.graph.trained})
        except InputError as error:
            raise RefusedUpdate(Refusal.MALFORMED, str(error)) from None
        if self.samples < spec.min_samples:
            raise RefusedUpdate(Refusal.TOO_FEW_ROWS)
        if not spec.pay_rule.accepts(self):
            raise RefusedUpdate(Refusal.FIGURES)
        largest = {}
        for name, change in self.delta.items():
            least, most = (extreme.item() for extreme in change.aminmax())
            if not math.isfinite(least + most):
                raise RefusedUpdate(Refusal.NOT_FINITE)
            largest[name] = max(-least, most)
            if largest[name] > (MAX_CHANGE if change.is_floating_point() else MAX_COUNT_CHANGE):
                raise RefusedUpdate(Refusal.TOO_LARGE)
        if max(largest[name] for name in spec.graph.learned) < MIN_CHANGE:
            raise RefusedUpdate(Refusal.EMPTY)


def train(
    checkpoint: Checkpoint, examples: Examples, *, seed: int, device: str = "cpu", privacy: Privacy | None = None
) -> Update:
    """Train the model for one round on `examples`, by the task's settings, and return the change."""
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
