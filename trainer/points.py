"""From a round's outcome to points: a method values each seller, and `apportion` turns values into points."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainer import valuation
from trainer.averaging import sample_weights
from trainer.checkpoint import Checkpoint
from trainer.state import Contribution, Record, State
from trainer.tensors import Weights
from trainer.update import Update
from trainer.verdict import ALL_POINTS, WHOLE, Statement, Verdict

MOST_ENUMERATED = 16
Values = dict[int, Statement]  # with value and stderr alone


@dataclass(frozen=True)
class Appraisal:
    """What a method values from. `state` is from before the round, and `verdict` has no points or statements yet."""

    state: State
    updates: Mapping[int, Update]
    verdict: Verdict
    seed: int
    strictness: float = 1.0  # scales the tolerance

    @property
    def weights(self) -> dict[int, float]:
        return used_weights(self.state, self.updates, self.verdict)

    def play(self, start: Checkpoint, weights: dict[int, float], update: Callable[[int], Weights]) -> Values:
        """Shapley values of the game in which a coalition's model is `start` plus its weighted mean update."""
        seats, settings = sorted(weights), self.state.spec.valuation
        method = "tmc" if settings.method == "tmc" else "afs"
        found = valuation.value_sellers(
            start.module(),
            _Lazy(seats, update),
            [weights[seat] for seat in seats],
            **self.state.judge.rows(),
            tolerance=self.strictness * min(settings.tolerance, 0.2 / len(seats)),
            seed=self.seed,
            scheduler=self.state.judge.scheduler,
            method="exact" if settings.method.endswith("-cal") and len(seats) <= MOST_ENUMERATED else method,
        )
        columns = zip(seats, found.values.tolist(), found.stderr.tolist(), strict=True)
        return {seat: Statement(value=value, stderr=stderr) for seat, value, stderr in columns}


def summed_game(appraisal: Appraisal) -> Values:
    """AFS and Single-Cal: one game from the initial model, played when a round's model is the new best.

    A seller's update is its contribution over its mean weight, so that the grand coalition's model is the round's own,
    whoever was drawn, clipped or dropped along the way. With constant weights that is the sum of its updates.
    """
    state, now = appraisal.state, appraisal.weights
    if not appraisal.verdict.improved:
        return dict(state.statements)
    weights = {seat: earlier.weight for seat, earlier in state.contributions.items()}
    weights |= {seat: weights.get(seat, 0) + weight for seat, weight in now.items()}
    rounds = math.fsum(weights.values())

    def update(seat: int) -> Weights:
        whole = contribution_after(state, appraisal.updates, appraisal.verdict, seat, now.get(seat, 0))
        return {name: total * (rounds / whole.weight) for name, total in whole.total.items()}

    return appraisal.play(state.initial, weights, update)


def game_a_round(appraisal: Appraisal) -> Values:
    """Multi-Cal: each round has its own game from the round's model, and the values add up."""
    state, weights = appraisal.state, appraisal.weights
    values = dict(state.statements)

    def update(seat: int) -> Weights:
        kept = appraisal.verdict.coefficients[seat] / WHOLE / weights[seat]
        return {name: change * kept for name, change in appraisal.updates[seat].delta.items()}

    for seat, new in (appraisal.play(state.current, weights, update) if weights else {}).items():
        old = values.get(seat, Statement())
        values[seat] = Statement(value=old.value + new.value, stderr=math.hypot(old.stderr, new.stderr))
    return values


METHODS: dict[str, Callable[[Appraisal], Values]] = {
    "afs": summed_game,
    "tmc": summed_game,
    "single-cal": summed_game,
    "multi-cal": game_a_round,
}


def apportion(state: State, verdict: Verdict, values: Mapping[int, Statement]) -> Verdict:
    """The verdict with its points and statements. This is exact, so members who accept the values get the same.

    Points move only with the best model, and never all back to zero. A seller's positive value counts for the part of
    its turns that it served.
    """
    records, points = state.records_after(verdict), dict(state.points)
    claims = {
        seat: values[seat].value * (record.service if state.spec.valuation.guards else 1)
        for seat, record in sorted(records.items())
        if record.used and seat in values and values[seat].value > 0
    }
    if verdict.improved and (total := math.fsum(claims.values())):
        points = {seat: round(claim / total * ALL_POINTS) for seat, claim in claims.items()}
    given = sum(points.values()) or 1
    statements = {
        seat: _statement(values.get(seat, Statement()), points.get(seat, 0) / given, record)
        for seat, record in sorted(records.items())
    }
    return verdict.model_copy(update={"points": points, "statements": statements})


def _statement(valued: Statement, share: float, record: Record) -> Statement:
    return Statement(value=valued.value, stderr=valued.stderr, share=share, reasons=record.reasons)


def used_weights(state: State, updates: Mapping[int, Update], verdict: Verdict) -> dict[int, float]:
    used = {seat: updates[seat] for seat, coefficient in sorted(verdict.coefficients.items()) if coefficient}
    return sample_weights(used, state.spec.valuation.guards)


def contribution_after(
    state: State, updates: Mapping[int, Update], verdict: Verdict, seat: int, weight: float
) -> Contribution:
    if not weight:
        return state.contributions[seat]
    total = {name: change * (verdict.coefficients[seat] / WHOLE) for name, change in updates[seat].delta.items()}
    if seat not in state.contributions:
        return Contribution(total, weight)
    earlier = state.contributions[seat]
    return Contribution({name: new.add_(earlier.total[name]) for name, new in total.items()}, earlier.weight + weight)


class _Lazy(Sequence[Weights]):
    """Updates that are made when asked for, so that no second copy of them all is held."""

    def __init__(self, seats: list[int], update: Callable[[int], Weights]) -> None:
        self._seats, self._update = seats, update

    def __len__(self) -> int:
        return len(self._seats)

    def __getitem__(self, index: Any) -> Any:
        return self._update(self._seats[index])
