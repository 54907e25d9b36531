"""The paper's AFS: one game from the starting model, in which a seller plays the sum of its updates.

The global step stands in for each round that did not use a seller's update. So every coalition's model has had all the
rounds, and the coalition of everyone is the best model itself. TMC and Single-Cal play the same game by other methods.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from trainer.base.tensors import Weights
from trainer.pay.coalitions import deviating, deviations, play
from trainer.pay.rule import PayRule, Round, Value


@dataclass(frozen=True)
class Afs(PayRule):
    """It remembers the best model's values, and each seller's deviations and parts summed over the rounds."""

    method: ClassVar[str] = "afs"

    best: Mapping[int, Value] = field(default_factory=dict)
    deviations: Mapping[int, Weights] = field(default_factory=dict)
    parts: Mapping[int, float] = field(default_factory=dict)

    def values(self, played: Round, seed: int, strictness: float = 1.0) -> dict[int, Value]:
        """Play the game if the round's model is the new best."""
        if not played.improved:
            return dict(self.best)
        summed, journey = self.after(played, {}), played.after().since(played.initial)
        weights = {seat: parts / played.standings[seat].used for seat, parts in summed.parts.items()}

        def update(seat: int) -> Weights:
            return deviating(journey, summed.deviations[seat], weights[seat])

        return play(played, played.initial, weights, update, method=self.method, seed=seed, strictness=strictness)

    def claims(self, played: Round, values: Mapping[int, Value]) -> dict[int, float]:
        """A value is that of a seller which is used in every round, so it counts by the part of the rounds that did."""
        claims = {seat: each.value * played.standings[seat].used / played.number for seat, each in values.items()}
        return {seat: claim for seat, claim in claims.items() if claim > 0}

    def after(self, played: Round, values: Mapping[int, Value]) -> Self:
        """The rule with this round added to each seller's sums."""
        summed, parts, deviation = dict(self.deviations), dict(self.parts), deviations(played)
        for seat, part in played.parts.items():
            earlier = summed.get(seat, {})
            summed[seat] = {name: each.add_(earlier.get(name, 0)) for name, each in deviation(seat).items()}
            parts[seat] = parts.get(seat, 0) + part
        return replace(self, best=values, deviations=summed, parts=parts)


class Tmc(Afs):
    """AFS's game by truncated Monte-Carlo, the paper's Algorithm 3."""

    method = "tmc"


class SingleCal(Afs):
    """AFS's game by enumerating the coalitions."""

    method = "exact"
