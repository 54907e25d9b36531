"""The paper's Multi-Cal: each round has its own game from that round's model, and the values add up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from trainer.base.tensors import Weights
from trainer.pay.coalitions import deviating, deviations, play
from trainer.pay.rule import PayRule, Round, Value


@dataclass(frozen=True)
class MultiCal(PayRule):
    """It remembers the sums of the values."""

    sums: Mapping[int, Value] = field(default_factory=dict)

    def values(self, played: Round, seed: int, strictness: float = 1.0) -> dict[int, Value]:
        """Play this round's game, and add its values to the earlier ones."""
        sums, step, deviation = dict(self.sums), played.after().since(played.before), deviations(played)

        def update(seat: int) -> Weights:
            return deviating(step, deviation(seat), played.parts[seat])

        found = play(played, played.before, played.parts, update, method="exact", seed=seed, strictness=strictness)
        for seat, new in found.items():
            old = sums.get(seat, Value())
            sums[seat] = Value(old.value + new.value, math.hypot(old.stderr, new.stderr))
        return sums

    def after(self, played: Round, values: Mapping[int, Value]) -> Self:
        """The rule with these sums."""
        return replace(self, sums=values)
