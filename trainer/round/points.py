"""From a round's outcome to points: a method values each seller, and `apportion` turns values into points."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainer import valuation
from trainer.base.tensors import Weights
from trainer.higas.rewards import of_companies, to_points
from trainer.round.averaging import norm, sample_weights
from trainer.round.state import Influence, Record, State
from trainer.round.verdict import ALL_POINTS, WHOLE, Statement, Verdict
from trainer.task.checkpoint import Checkpoint
from trainer.task.update import Update

MOST_ENUMERATED = 16
Values = dict[int, Statement]  # only the value and its standard error count


@dataclass(frozen=True)
class Appraisal:
    """What a method values from. `state` is from before the round, and `verdict` has no points or statements yet."""

    state: State
    updates: Mapping[int, Update]
    verdict: Verdict
    model: Checkpoint  # the round's outcome
    seed: int
    strictness: float = 1.0  # scales the tolerance

    @property
    def weights(self) -> dict[int, float]:
        return used_weights(self.updates, self.verdict)

    def play(self, start: Checkpoint, weights: dict[int, float], update: Callable[[int], Weights]) -> Values:
        """Shapley values of the game in which a coalition's model is `start` plus its weighted mean update.

        Where a coalition's model blows up, its longest update is worth nothing and the others play again.
        """
        seats, settings, scorer = sorted(weights), self.state.spec.valuation, self.state.scorer
        method = "tmc" if settings.method == "tmc" else "afs"
        while seats:
            try:
                found = valuation.value_sellers(
                    start.module(),
                    _Lazy(seats, update),
                    [weights[seat] for seat in seats],
                    **scorer.rows(),
                    tolerance=self.strictness * min(settings.tolerance, 0.2 / len(seats)),
                    seed=self.seed,
                    scheduler=scorer.scheduler,
                    method="exact" if settings.method.endswith("-cal") and len(seats) <= MOST_ENUMERATED else method,
                )
            except valuation.NotFinite as error:
                seats.remove(max([seats[place] for place in error.sellers] or seats, key=lambda s: norm(update(s))))
                continue
            columns = zip(seats, found.values.tolist(), found.stderr.tolist(), strict=True)
            return {seat: Statement(value=value, stderr=stderr) for seat, value, stderr in columns}
        return {}


def summed_game(appraisal: Appraisal) -> Values:
    """AFS and Single-Cal: one game from the initial model, played when a round's model is the new best.

    A seller plays the sum of its updates, with the global step standing in for each round that did not use one. So each
    coalition's model has had all the rounds, and the grand coalition's is the best model itself.
    """
    state, verdict, now = appraisal.state, appraisal.verdict, appraisal.weights
    if not verdict.improved:
        return dict(state.statements)
    records, step = state.records_after(verdict), appraisal.model.since(state.current)
    totals = Counter({seat: earlier.weight for seat, earlier in state.influences.items()}) + Counter(now)
    weights = {seat: total / records[seat].used for seat, total in totals.items()}
    journey = appraisal.model.since(state.initial)

    def update(seat: int) -> Weights:
        pull = influence_after(state, appraisal.updates, verdict, step, seat, now.get(seat, 0)).pull
        return {name: way.add(pull[name] / weights[seat]) for name, way in journey.items()}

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


class Method(NamedTuple):
    value: Callable[[Appraisal], Values]
    by_turn: bool  # a value is for a seller that is used in every round, so it counts once for each round that did


METHODS = {
    "afs": Method(summed_game, by_turn=True),
    "tmc": Method(summed_game, by_turn=True),
    "single-cal": Method(summed_game, by_turn=True),
    "multi-cal": Method(game_a_round, by_turn=False),
}


def apportion(state: State, verdict: Verdict, values: Mapping[int, Statement]) -> Verdict:
    """The verdict with its points and statements. This is exact, so members who accept the values get the same.

    Points move only with the best model, and never all back to zero. Hi-GAS's also move with the
    companies' figures.
    """
    records, points = state.records_after(verdict), dict(state.points)
    by_turn = METHODS[state.spec.valuation.method].by_turn
    claims = {
        seat: values[seat].value * (record.turns if by_turn else 1)
        for seat, record in sorted(records.items())
        if record.used and not record.suspect and seat in values and values[seat].value > 0
    }
    rewards = {}
    if higas := state.spec.higas:
        used = [seat for seat, record in records.items() if record.used and not record.suspect]
        worth = {seat: claim / (state.round if by_turn else 1) for seat, claim in claims.items()}
        rewards = of_companies(higas, verdict.figures, used, worth, state.round)
        points = to_points(rewards, higas.rule, ALL_POINTS) or points
    elif verdict.improved and (total := math.fsum(claims.values())):
        points = {seat: round(claim / total * ALL_POINTS) for seat, claim in claims.items()}
    given = sum(points.values()) or 1
    statements = {
        seat: _statement(values.get(seat, Statement()), points.get(seat, 0) / given, record)
        for seat, record in sorted(records.items())
    }
    return verdict.model_copy(update={"points": points, "statements": statements, "rewards": rewards})


def _statement(valued: Statement, share: float, record: Record) -> Statement:
    return Statement(value=valued.value, stderr=valued.stderr, share=share, reasons=record.reasons)


def used_weights(updates: Mapping[int, Update], verdict: Verdict) -> dict[int, float]:
    used = {seat: updates[seat] for seat, coefficient in sorted(verdict.coefficients.items()) if coefficient}
    return sample_weights(used, verdict.findings)


def influence_after(
    state: State, updates: Mapping[int, Update], verdict: Verdict, step: Weights, seat: int, weight: float
) -> Influence:
    """The seat's influence after a round in which it had this weight, and the model took this step."""
    if not weight:
        return state.influences[seat]
    delta, factor = updates[seat].delta, verdict.coefficients[seat] / WHOLE
    pull = {name: (delta[name] * factor).sub_(taken, alpha=weight) for name, taken in step.items()}
    if seat not in state.influences:
        return Influence(pull, weight)
    earlier = state.influences[seat]
    return Influence({name: new.add_(earlier.pull[name]) for name, new in pull.items()}, earlier.weight + weight)


class _Lazy(Sequence[Weights]):
    """Updates that are made when asked for, so that no second copy of them all is held."""

    def __init__(self, seats: list[int], update: Callable[[int], Weights]) -> None:
        self._seats, self._update = seats, update

    def __len__(self) -> int:
        return len(self._seats)

    def __getitem__(self, index: Any) -> Any:
        return self._update(self._seats[index])
