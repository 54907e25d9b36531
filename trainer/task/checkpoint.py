"""A model with everything that it takes to use it. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

from trainer import models
from trainer.base import tensors
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.base.tensors import Weights
from trainer.data.recipe import Statistics
from trainer.task.spec import Spec

if TYPE_CHECKING:
    from torch import nn


class Header(Schema):
    """The metadata of a model file."""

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
        """The model file: safetensors, with the spec and the statistics in its header."""
        return tensors.dumps(self.weights, Header(spec=self.spec, statistics=self.statistics).encode().decode())

    @classmethod
    def loads(cls, raw: bytes, spec: Spec | None = None) -> Self:
        """Read a model file. With `spec`, refuse one that was made for another task."""
        header = read_header(raw)
        if spec is not None and header.spec != spec:
            raise InputError("the model file belongs to another task; fetch it again")
        return cls(header.spec, header.statistics, tensors.loads(raw, header.spec.graph.tensors))

    @property
    def trained(self) -> Weights:
        """The tensors that training changes."""
        return {name: self.weights[name] for name in self.spec.graph.trained}

    def dump_trained(self) -> bytes:
        """The trained tensors as safetensors, which is all that travels after the first round."""
        return tensors.dumps(self.trained)

    def with_trained(self, raw: bytes) -> Self:
        """This model with the tensors that `dump_trained` gave."""
        return self.with_weights(load_trained(self.spec, raw))

    def with_weights(self, changed: Weights) -> Self:
        """This model with some tensors replaced."""
        return replace(self, weights=self.weights | changed)

    def since(self, earlier: Checkpoint) -> Weights:
        """How the trained tensors have changed, as floats."""
        return {name: (tensor - earlier.weights[name]).float() for name, tensor in self.trained.items()}

    def module(self) -> nn.Module:
        """A torch module in eval mode, with its own copy of the weights."""
        return models.build(self.spec.graph, self.weights)


def read_header(raw: bytes) -> Header:
    """The metadata of a model file, without loading its tensors."""
    header = Header.parse(tensors.metadata(raw).encode(), "the model file")
    header.statistics.check_fits(header.spec.recipe)
    return header


def load_trained(spec: Spec, raw: bytes) -> Weights:
    """One tensor for each that training changes, with its shape and type."""
    return tensors.loads(raw, {name: spec.graph.tensors[name] for name in spec.graph.trained})
