"""A round of the market, as pure functions. Simulation, aggregators and audits all run these.

`decide` scores and values, in floats. `advance` applies a verdict exactly, so every member holds the same model.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

from trainer.base.errors import InputError
from trainer.round import guards, points
from trainer.round.agreement import agrees, improves, same_coefficients, same_values
from trainer.round.averaging import averaged
from trainer.round.scorer import Scorer
from trainer.round.sketch import remember, sketch
from trainer.round.state import State
from trainer.round.verdict import MAX_REFUSAL, Finding, Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.update import Update

__all__ = ["State", "advance", "agrees", "appraise", "decide", "noise_floor", "opening", "reward", "start"]

FEWEST_UPDATES = 3  # with two, either seller could work out the other's from the average
STRICTNESS = (0.98, 1.02)


def start(job: ValidationBundle, device: str = "cpu", scheduler: str | None = None) -> State:
    scorer, model = Scorer(job, device, scheduler), job.checkpoint
    return State(scorer, model, model, model, scorer.baseline.value, scorer.baseline.value)


def opening(state: State) -> Verdict:
    return Verdict(score=state.baseline, best_score=state.baseline)


def noise_floor(state: State) -> float:
    """A gain up to this could come from the choice of validation rows and from the room that members give a score.

    A model that corrects a reference shares its few large errors, so those cancel in the gain. What is left is the
    error of a correction that is as large as the reference's own error.
    """
    baseline, rows = state.scorer.baseline, len(state.scorer.job.validation)
    paired = baseline.value / math.sqrt(rows) if state.spec.recipe.has_reference else math.inf
    return 2 * state.scorer.tolerance(state.baseline) + min(baseline.stderr, paired)


def decide(
    state: State,
    updates: Mapping[int, Update],
    seed: int,
    *,
    proposed: Verdict | None = None,
    drawn: int | None = None,
    refused: Mapping[int, str] = MappingProxyType({}),
) -> Verdict:
    """This member's verdict on a round.

    `refused` has the reason for each drawn seat that gave nothing usable, and `drawn` counts the seats that were drawn.
    With `proposed`, choices that are within tolerance of a threshold follow the proposer's.
    """
    return reward(appraise(state, updates, seed, proposed=proposed, drawn=drawn, refused=refused), proposed)


def appraise(
    state: State,
    updates: Mapping[int, Update],
    seed: int,
    *,
    proposed: Verdict | None = None,
    drawn: int | None = None,
    refused: Mapping[int, str] = MappingProxyType({}),
) -> points.Appraisal:
    """The first half of `decide`: screen, average and score."""
    if state.round == 0:
        raise ValueError("the task has not opened: advance with opening(state) first")
    usable, refusals = _sort_out(state, updates, refused, proposed)
    coefficients, findings = guards.screen(state, usable, seed, proposed)
    if proposed and same_coefficients(coefficients, proposed.coefficients):
        coefficients = proposed.coefficients
    enough = len(coefficients) >= min(FEWEST_UPDATES, drawn or len(usable) + len(refusals))
    model = averaged(state.current, usable, coefficients if enough else {})
    score = state.scorer.score(model)
    if not (enough and score):
        findings |= {seat: (*findings.get(seat, ()), Finding.HELD) for seat in coefficients}
        coefficients, model, score = {}, state.current, score or state.scorer.score(state.current)
    verdict = Verdict(
        score=score.value if score else state.best_score,
        best_score=state.best_score,
        coefficients=coefficients,
        findings=findings | dict.fromkeys(refusals, (Finding.REFUSED,)),
        refusals=refusals,
        figures={**state.figures, **{seat: update.figures for seat, update in usable.items() if update.figures}},
    )
    return points.Appraisal(state, usable, _rank(state, verdict, proposed), model, seed)


def reward(appraisal: points.Appraisal, proposed: Verdict | None = None) -> Verdict:
    """The second half of `decide`: values, points and statements.

    Sampling stops at the first stage whose error is within the tolerance, and a proposer's may be the one beside it.
    """
    state, method = appraisal.state, points.METHODS[appraisal.state.spec.valuation.method].value
    verdict = points.apportion(state, appraisal.verdict, method(appraisal))
    if proposed is None or agrees(state, verdict, proposed) is None:
        return verdict
    sampled = any(statement.stderr for each in (verdict, proposed) for statement in each.statements.values())
    for strictness in STRICTNESS if sampled and proposed.coefficients == verdict.coefficients else ():
        other = points.apportion(state, appraisal.verdict, method(replace(appraisal, strictness=strictness)))
        if same_values(state, other, proposed.statements):
            return other
    return verdict


def advance(state: State, updates: Mapping[int, Update], verdict: Verdict) -> State:
    """The state once `verdict` stands. It needs the updates that have a coefficient, and no others."""
    if state.round == 0:
        return replace(state, round=1, baseline=verdict.best_score, best_score=verdict.best_score)
    if missing := sorted(verdict.coefficients.keys() - updates.keys()):
        raise InputError(f"round {state.round} used seat {missing[0]}'s update, which is not at hand; fetch it again")
    current = averaged(state.current, updates, verdict.coefficients)
    step, steps = current.since(state.current), state.steps
    if verdict.coefficients:
        steps = remember(steps, sketch({name: step[name] for name in state.spec.graph.learned}, state.scorer.secret))
    influences = dict(state.influences) | {
        seat: points.influence_after(state, updates, verdict, step, seat, weight)
        for seat, weight in points.used_weights(updates, verdict).items()
    }
    return replace(
        state,
        round=state.round + 1,
        current=current,
        best=current if verdict.improved else state.best,
        best_score=verdict.best_score,
        steps=steps,
        influences=influences,
        records=state.records_after(verdict),
        points=verdict.points,
        statements=verdict.statements,
        figures=verdict.figures,
    )


def _sort_out(
    state: State, updates: Mapping[int, Update], refused: Mapping[int, str], proposed: Verdict | None
) -> tuple[dict[int, Update], dict[int, str]]:
    """Usable updates and refusals. A seller can fail each member in another way, so the proposer's wording holds."""
    usable, refusals = {}, {seat: reason for seat, reason in refused.items() if seat not in updates}
    for seat, update in sorted(updates.items()):
        try:
            update.check(state.spec)
            usable[seat] = update
        except InputError as error:
            refusals[seat] = str(error)
    worded = proposed.refusals if proposed else {}
    return usable, {seat: worded.get(seat, reason[:MAX_REFUSAL]) for seat, reason in sorted(refusals.items())}


def _rank(state: State, verdict: Verdict, proposed: Verdict | None) -> Verdict:
    """Whether the round's model is the new best. A proposer's score that is within tolerance settles a near tie."""
    near = proposed is not None and abs(proposed.score - verdict.score) <= state.scorer.tolerance(verdict.score)
    if not improves(state, verdict.model_copy(update={"score": proposed.score}) if proposed and near else verdict):
        return verdict
    return verdict.model_copy(update={"improved": True, "best_score": verdict.score})
