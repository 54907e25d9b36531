"""Which updates enter the average, and with what coefficient."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from trainer.averaging import capped, norm, sample_weights
from trainer.state import State
from trainer.update import Update
from trainer.verdict import WHOLE, Finding, Verdict


@dataclass
class Screening:
    state: State
    updates: Mapping[int, Update]
    seed: int
    proposed: Verdict | None
    findings: dict[int, tuple[Finding, ...]] = field(default_factory=dict)

    @property
    def kept(self) -> list[int]:
        return [seat for seat in sorted(self.updates) if seat not in self.findings]

    @cached_property
    def norms(self) -> dict[int, float]:
        return {
            seat: norm({name: u.delta[name] for name in self.state.spec.graph.learned})
            for seat, u in self.updates.items()
        }

    def coefficients(self, seats: list[int]) -> dict[int, int]:
        guarded = self.state.spec.valuation.guards
        weights = sample_weights({seat: self.updates[seat] for seat in seats}, guarded)
        lengths = capped({seat: self.norms[seat] for seat in seats})
        return {s: round(WHOLE * weights[s] * (lengths[s] / self.norms[s] if guarded else 1)) for s in seats}


def screen(
    state: State, updates: Mapping[int, Update], seed: int, proposed: Verdict | None
) -> tuple[dict[int, int], dict[int, tuple[Finding, ...]]]:
    """The coefficients of the updates that are kept, and what was found of each update."""
    screening = Screening(state, updates, seed, proposed)
    if state.spec.valuation.guards:
        screening.findings |= {seat: (Finding.EMPTY,) for seat, length in screening.norms.items() if not length}
    return {s: c for s, c in screening.coefficients(screening.kept).items() if c}, screening.findings
