"""The default rule: Aumann-Shapley values of a step that is recombined from the directions of the updates.

To second order, a step that takes `c[i]` of each seller's direction gains

    v(c) = sum(2 * c[i] * usefulness[i] - copies[i] * c[i] ** 2)

as keys that share rows move the model together. Players can be divided here, so the Shapley value is Aumann and
Shapley's: a player's marginal gain, summed along the line from no step to the best one. That is
`usefulness[i] ** 2 / copies[i]`, which `merit` tempers at both ends. docs/valuation.md has the whole method.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from trainer.pay.rule import PayRule, Round, Value
from trainer.pay.standing import merit, relative_usefulness


@dataclass(frozen=True)
class AumannShapley(PayRule):
    """It remembers the values that go with the best model."""

    best: Mapping[int, Value] = field(default_factory=dict)

    @property
    def exact(self) -> bool:
        """The values follow from the credits."""
        return True

    def values(self, played: Round, seed: int, strictness: float = 1.0) -> dict[int, Value]:
        """The best model's gain over the starting one, split in proportion to merit * turns / copies."""
        if not played.improved:
            return dict(self.best)
        known = {seat: each for seat, each in played.standings.items() if each.known}
        if not known and played.beats_baseline:  # the sellers have helped, and nothing tells them apart
            used = {seat: each.used / each.copies for seat, each in played.standings.items()}
            return {seat: Value(played.gain * part / math.fsum(used.values())) for seat, part in used.items()}
        relative = relative_usefulness(known)
        per_merit = {seat: each.turns / each.copies for seat, each in known.items()}
        total = math.fsum(merit(relative[seat]) * per_merit[seat] for seat in known)
        values = {}
        for seat, usefulness in relative.items():
            unit = played.gain * per_merit[seat] / total if total else 0.0
            error = usefulness * known[seat].stderr / known[seat].usefulness if usefulness else 0.0
            swing = (merit(usefulness + error) - merit(max(usefulness - error, 0))) / 2
            values[seat] = Value(unit * merit(usefulness), unit * swing, usefulness)
        return values

    def after(self, played: Round, values: Mapping[int, Value]) -> Self:
        """The rule with these values as the best model's."""
        return replace(self, best=values)
