"""The interface of a pay rule. Importing this, or any rule, does not import torch.

A rule turns decided rounds into points. It has a name in `trainer.PAY_RULES` and a version, and a task's spec selects
both. It cannot change the model: every rule is run on the same aggregation.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from trainer.pay.standing import Standing

if TYPE_CHECKING:
    from trainer.data.source import Source
    from trainer.task.checkpoint import Checkpoint
    from trainer.task.spec import Spec
    from trainer.task.update import Update

ALL_POINTS = 10**7


class Value(NamedTuple):
    """What a seller added on the steering rows, as a better score or a lower loss. Higher is better."""

    value: float = 0.0
    stderr: float = 0.0
    usefulness: float | None = None  # relative to a typical seller, if the rule pays by that


@dataclass(frozen=True)
class Round:
    """What a rule may know of a round. Only `rows` holds validation data, and those are the steering rows."""

    number: int
    updates: Mapping[int, Update]  # those that the step uses
    figures: Mapping[int, Any]  # what each usable update reported, whether or not the step uses it; only for `award`
    coefficients: Mapping[int, float]  # what each is multiplied by in the step
    parts: Mapping[int, float]  # each one's part of the sellers' step, adding up to 1
    standings: Mapping[int, Standing]  # with this round
    improved: bool  # whether `after` is the best model so far
    beats_baseline: bool  # and whether it scores better than the baseline
    gain: float  # how far the best model's loss on the steering rows is below the starting model's
    initial: Checkpoint
    before: Checkpoint
    after: Callable[[], Checkpoint]
    rows: Callable[[], dict[str, Any]]  # keywords for `trainer.valuation.value_sellers`


@dataclass(frozen=True)
class Award:
    """Points for all rounds so far. Those `withheld` count in the total and pay nobody."""

    points: dict[int, int]
    withheld: int = 0
    details: dict[str, Any] = field(default_factory=dict)  # JSON that the rule publishes with the verdict


@dataclass(frozen=True)
class PayRule(ABC):
    """A rule with its memory. It is immutable: `after` gives the rule as it is once a round stands."""

    version: ClassVar[int] = 1
    seller_command: ClassVar[str] = "trainer run"  # the daemon that makes the updates which this rule needs
    trusts_sellers: ClassVar[bool] = False  # it pays by what sellers say of themselves, so the buyer must name them

    spec: Spec

    @classmethod
    def check_task(cls, spec: Spec) -> None:
        """Raise ValueError if the rule cannot pay for this task."""
        if spec.rule.settings:
            raise ValueError(f"the rule {spec.rule.name} takes no settings; remove them")

    @classmethod
    def accepts(cls, update: Update) -> bool:
        """Whether an update comes with the figures that this rule needs, and no others."""
        return update.figures is None

    @classmethod
    def simulated_seller(
        cls, source: Source, initial: Checkpoint, device: str
    ) -> Callable[[Checkpoint, int], Update] | None:
        """What stands in for `seller_command` in a simulation, or None if plain training does."""
        return None

    @property
    def exact(self) -> bool:
        """Whether its values follow from the verdict by plain arithmetic, so that members must get the very same."""
        return False

    @abstractmethod
    def values(self, played: Round, seed: int, strictness: float = 1.0) -> dict[int, Value]:
        """Each seller's value over all rounds so far. `seed` and `strictness` are for rules that sample."""

    def claims(self, played: Round, values: Mapping[int, Value]) -> dict[int, float]:
        """The amounts, all above zero, in proportion to which sellers are paid. Exact, given the values."""
        return {seat: each.value for seat, each in values.items() if each.value > 0}

    def award(self, played: Round, values: Mapping[int, Value], earlier: Award) -> Award:
        """The points. They are for the best model, so they move only with it, and never all back to zero."""
        claims = self.claims(played, values)
        if not (played.improved and (total := math.fsum(claims.values()))):
            return earlier
        return Award({seat: points for seat, claim in claims.items() if (points := round(claim / total * ALL_POINTS))})

    def after(self, played: Round, values: Mapping[int, Value]) -> Self:
        """The rule once the round stands with these values. It scores nothing, so a restart is quick."""
        return self
