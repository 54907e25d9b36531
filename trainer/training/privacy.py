"""Differential privacy's settings and accounting. Opacus, and with it torch, is imported only to work out a cost."""

import warnings
from functools import lru_cache
from types import ModuleType
from typing import Annotated, Literal, Self

from pydantic import Field

from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.models.graph import Graph
from trainer.training.settings import TrainingSettings

ORDERS = (1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 128, 256, 512)


class Privacy(Schema):
    """A seller's settings for DP-SGD, with the limit on its data set's privacy loss."""

    epsilon: float = Field(gt=0, le=1000, description="The most that this data set may ever spend, over all tasks.")
    delta: float = Field(1e-6, gt=0, lt=1, description="Keep it well under one over the number of rows.")
    noise: float = Field(1.0, ge=0.1, le=100, description="The noise's standard deviation, as a multiple of clip.")
    clip: float = Field(1.0, gt=0, le=1e6, description="Each row's gradient is cut to this length.")


class Budget(Schema):
    """What a data set has spent: its Rényi divergence at each of ORDERS, which adds up over rounds and tasks."""

    version: Literal[1] = 1
    divergences: tuple[Annotated[float, Field(ge=0)], ...] = Field(
        (0.0,) * len(ORDERS), min_length=len(ORDERS), max_length=len(ORDERS)
    )

    def spend(self, privacy: Privacy, settings: TrainingSettings, rows: int, rounds: int = 1) -> Self:
        """The budget after `rounds` more rounds of private training on `rows` rows."""
        steps = rounds * settings.steps(rows)
        costs = _step_costs(settings.batch(rows) / rows, privacy.noise)
        return type(self)(divergences=tuple(d + steps * c for d, c in zip(self.divergences, costs, strict=True)))

    def allows(self, privacy: Privacy, settings: TrainingSettings, rows: int, rounds: int = 1) -> bool:
        """Whether `rounds` more rounds would keep epsilon within the seller's limit."""
        return self.spend(privacy, settings, rows, rounds).spent(privacy.delta) <= privacy.epsilon

    def spent(self, delta: float) -> float:
        """The epsilon spent so far, at this `delta`."""
        if not any(self.divergences):
            return 0.0
        rdp = opacus().accountants.analysis.rdp
        # Opacus warns when the best order is the first or the last. The bound holds all the same.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return max(0.0, float(rdp.get_privacy_spent(orders=ORDERS, rdp=self.divergences, delta=delta)[0]))


def unsupported(graph: Graph) -> str | None:
    """Why this model cannot be trained privately, if it cannot."""
    if graph.statistics:
        layer = graph.statistics[0].rpartition(".")[0]
        return f"BatchNorm ({layer}) records its rows without noise; the buyer can freeze it or use GroupNorm"
    return None


def opacus() -> ModuleType:
    """Import Opacus, or say how to install it."""
    try:
        import opacus.accountants.analysis.rdp
    except ImportError:
        raise InputError("differential privacy needs Opacus; pip install 'fedmarket[privacy]'") from None
    return opacus


@lru_cache(maxsize=256)
def _step_costs(sample_rate: float, noise: float) -> tuple[float, ...]:
    costs = opacus().accountants.analysis.rdp.compute_rdp(q=sample_rate, noise_multiplier=noise, steps=1, orders=ORDERS)
    return tuple(max(0.0, float(cost)) for cost in costs)
