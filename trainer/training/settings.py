"""The [training] table of a task file: what each seller does in a round."""

import math
from typing import Literal

from pydantic import Field

from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.models.graph import Graph

MAX_BATCH_ACTIVATIONS = 2**29
LEAST_ROWS = 50  # that a seller wants behind an update, unless it trains privately; see `exposure`
DEFAULT_RATES = {"sgd": 0.1, "adam": 0.003}


class TrainingSettings(Schema):
    """The optimiser, its schedule and the length of a round, the same for every seller."""

    optimizer: Literal["sgd", "adam"] = Field("sgd", description="sgd (with momentum) or adam.")
    learning_rate: float | None = Field(
        None, gt=0, le=10, description="At the start of each round. Unless set: 0.1 for sgd, 0.003 for adam."
    )
    decay: Literal["linear", "cosine", "none"] = Field(
        "linear", description="How the learning rate falls to zero within a round: linear, cosine or none."
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum, or Adam's first beta.")
    epochs: float = Field(1, gt=0, le=100, description="Epochs over a seller's rows in each pass.")
    passes: Literal[1, 2] = Field(
        2, description="2 trains again on the same batches in reverse, and averages. It halves the luck of their order."
    )
    min_steps: int = Field(20, ge=1, le=10_000, description="A seller with few rows repeats them for this many steps.")
    batch_size: int = Field(32, ge=1, le=65_536, description="Rows a step.")
    weight_decay: float = Field(0, ge=0, le=1, description="Pulls the weights towards zero (an L2 penalty).")
    proximal: float = Field(0, ge=0, le=100, description="FedProx's mu, for sellers whose data differ: try 0.01 to 1.")
    max_gradient: float = Field(1, ge=0, le=1e6, description="A longer gradient is cut to this length; 0 never cuts.")

    def batch(self, rows: int) -> int:
        """The batch size for a seller with `rows` rows."""
        return min(self.batch_size, rows)

    def steps(self, rows: int) -> int:
        """The number of optimiser steps in a round, for a seller with `rows` rows."""
        return max(self.min_steps, math.ceil(self.epochs * rows / self.batch(rows)))

    def rate(self, progress: float) -> float:
        """The learning rate at `progress`, which runs from 0 at the start of a round to 1 at its end."""
        factor = {"linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2, "none": 1}[self.decay]
        return factor * (self.learning_rate or DEFAULT_RATES[self.optimizer])

    def check(self, graph: Graph) -> None:
        """Refuse a batch size that is too small for this model, or that would take too much memory."""
        if self.batch_size * graph.activations > MAX_BATCH_ACTIVATIONS:
            raise InputError(
                f"a batch of this model takes over {MAX_BATCH_ACTIVATIONS:,} activations; "
                f"set batch_size to {MAX_BATCH_ACTIVATIONS // graph.activations} or less"
            )
        if graph.statistics and self.batch_size < 2:
            raise InputError("BatchNorm cannot learn from one row at a time; set batch_size to 2 or more")
