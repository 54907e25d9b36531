"""A model with everything that it takes to use it."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from torch import nn

from trainer import models, tensors
from trainer.data.recipe import Statistics
from trainer.errors import InputError
from trainer.schema import Schema
from trainer.spec import Spec
from trainer.tensors import Weights


class _Header(Schema):
    version: Literal[1] = 1
    spec: Spec
    statistics: Statistics


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Checkpoints share the tensors that they have in common, so none is ever changed in place."""

    spec: Spec
    statistics: Statistics
    weights: Weights

    def dumps(self) -> bytes:
        return tensors.dumps(self.weights, _Header(spec=self.spec, statistics=self.statistics).encode().decode())

    @classmethod
    def loads(cls, raw: bytes, spec: Spec | None = None) -> Self:
        header = _Header.parse(tensors.metadata(raw).encode(), "the model file")
        if spec is not None and header.spec != spec:
            raise InputError("the model file belongs to another task; fetch it again")
        statistics = header.statistics
        if {len(statistics.means), len(statistics.scales), len(statistics.fills)} != {header.spec.recipe.measured}:
            raise InputError("the model's statistics do not fit its recipe; fetch it again")
        return cls(header.spec, statistics, tensors.loads(raw, header.spec.graph.tensors))

    @property
    def trained(self) -> Weights:
        return {name: self.weights[name] for name in self.spec.graph.trained}

    def dump_trained(self) -> bytes:
        return tensors.dumps(self.trained)

    def with_trained(self, raw: bytes) -> Self:
        return self.with_weights(load_trained(self.spec, raw))

    def with_weights(self, changed: Weights) -> Self:
        return replace(self, weights=self.weights | changed)

    def module(self) -> nn.Module:
        return models.build(self.spec.graph, self.weights).eval()


def load_trained(spec: Spec, raw: bytes) -> Weights:
    """One tensor for each that training changes, with its shape and type."""
    return tensors.loads(raw, {name: spec.graph.tensors[name] for name in spec.graph.trained})
