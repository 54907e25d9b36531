"""A round of the market, as pure functions. Simulation, aggregators and audits all run these.

`decide` measures, steps and values, in floats. `advance` applies a verdict exactly, so all members hold the same model.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

from trainer.round.agreement import improves, objection, same_evidence, same_loss, same_step, same_values
from trainer.round.awarding import awarded, round_for_rule
from trainer.round.probe import Probe
from trainer.round.scorer import Scorer
from trainer.round.state import RECENT_STEPS, State
from trainer.round.steering import steer
from trainer.round.steering_loss import SteeringLoss
from trainer.round.verdict import Step, Verdict
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.task.refusal import Refusal, RefusedUpdate
from trainer.task.update import Update

STRICTNESS = (0.98, 1.02)  # factors of the sampling tolerance, with which sampling may stop a stage later or sooner


def start(bundle: ValidationBundle, device: str = "cpu", scheduler: str | None = None) -> State:
    """The state before the opening decision, with this member's own measure of the baseline."""
    scorer, model = Scorer(bundle, device, scheduler), bundle.checkpoint
    baseline, loss = scorer.baseline.value, steering_loss(scorer, model)
    return State(scorer, bundle.spec.pay_rule(bundle.spec), model, model, baseline, scorer.initial.value, loss, loss)


def opening(state: State) -> Verdict:
    """The verdict that opens a task."""
    return Verdict(score=state.best_score, best_score=state.baseline, loss=state.initial_loss)


def noise_floor(state: State) -> float:
    """A gain up to this could come from the choice of pricing rows, and from the room that members give a score.

    Two forecasts share their few large errors, so those cancel in the gain. What is left is at most the error of a
    correction that is as large as the baseline's own error.
    """
    scorer = state.scorer
    paired = math.inf if scorer.metric.classifies else scorer.baseline.value / math.sqrt(len(scorer.bundle.pricing))
    return 2 * scorer.tolerance(state.baseline) + min(scorer.baseline.stderr, paired)


def steering_loss(scorer: Scorer, model: Checkpoint) -> float:
    """A model's mean loss on all the steering rows."""
    rows, statistics = scorer.bundle.validation.take(scorer.bundle.steering), model.spec.graph.statistics
    outputs = Probe(model, rows.x, scorer.device).outputs((), {name: model.weights[name] for name in statistics})
    return SteeringLoss(model.spec, rows).rows(outputs).mean().item()


def decide(
    state: State,
    updates: Mapping[int, Update],
    seed: int,
    *,
    refused: Mapping[int, Refusal] = MappingProxyType({}),
    proposed: Verdict | None = None,
) -> Verdict:
    """This member's verdict on a round. `refused` has a code for each drawn seat that gave no update.

    With `proposed`, whatever is within tolerance of the proposer's follows it, so that small differences do not add up.
    """
    return reward(state, updates, appraise(state, updates, seed, refused=refused, proposed=proposed), seed, proposed)


def appraise(
    state: State,
    updates: Mapping[int, Update],
    seed: int,
    *,
    refused: Mapping[int, Refusal] = MappingProxyType({}),
    proposed: Verdict | None = None,
) -> Verdict:
    """The first half of `decide`, which is the same under every pay rule: check, measure, step and score."""
    if state.round == 0:
        raise ValueError("the task has not opened: advance with opening(state) first")
    usable, refusals = _check_forms(state, updates, refused, proposed)
    evidence, step = steer(state, usable, seed, len(usable) + len(refusals))
    if proposed and same_evidence(state, evidence, proposed.evidence) and same_step(step, proposed.step):
        evidence, step = proposed.evidence, proposed.step
    step, score, loss = _scored(state, usable, step)
    verdict = Verdict(
        score=score, best_score=state.best_score, loss=loss, step=step, evidence=evidence, refusals=refusals
    )
    judged = proposed if proposed and same_loss(verdict, proposed) else verdict  # its loss settles a near tie
    if not improves(state, verdict.changed(loss=judged.loss)):
        return verdict
    return verdict.changed(improved=True, best_score=score, loss=judged.loss)


def reward(
    state: State, updates: Mapping[int, Update], verdict: Verdict, seed: int, proposed: Verdict | None = None
) -> Verdict:
    """The second half of `decide`: the pay rule's values, points and statements.

    A rule that samples stops at the first stage whose error is small enough, and a proposer's may be the one beside it.
    """
    played = round_for_rule(state, updates, verdict)
    mine = awarded(state, played, verdict, state.rule.values(played, seed))
    if proposed is None or state.rule.exact or proposed.step != verdict.step:
        return mine
    sampled = any(statement.stderr for each in (mine, proposed) for statement in each.statements.values())
    for strictness in STRICTNESS if sampled and objection(state, updates, mine, proposed) else ():
        other = awarded(state, played, verdict, state.rule.values(played, seed, strictness))
        if same_values(state, other, proposed.values):
            return other
    return mine


def advance(state: State, updates: Mapping[int, Update], verdict: Verdict) -> State:
    """The state once `verdict` stands. It needs the updates that are in its step, and no others."""
    if state.round == 0:
        loss = state.initial_loss if verdict.loss is None else verdict.loss
        baseline = verdict.best_score
        return replace(state, round=1, baseline=baseline, best_score=baseline, initial_loss=loss, best_loss=loss)
    current = state.model_after(updates, verdict.step)
    if verdict.improved and verdict.loss is None:  # a version 1 report does not give it
        verdict = verdict.changed(loss=steering_loss(state.scorer, current))
    played = round_for_rule(state, updates, verdict)
    return replace(
        state,
        rule=state.rule.after(played, verdict.values),
        round=state.round + 1,
        current=current,
        best=current if verdict.improved else state.best,
        best_score=verdict.best_score,
        best_loss=verdict.loss if verdict.improved else state.best_loss,
        recent=(state.current, *state.recent)[:RECENT_STEPS] if verdict.step.updates else state.recent,
        standings=played.standings,
        award=verdict.award,
        statements=verdict.statements,
    )


def _check_forms(
    state: State, updates: Mapping[int, Update], refused: Mapping[int, Refusal], proposed: Verdict | None
) -> tuple[dict[int, Update], dict[int, Refusal]]:
    """The usable updates, and the refusals. A seller can fail each member differently, so a proposer's code holds."""
    usable, refusals = {}, {seat: code for seat, code in refused.items() if seat not in updates}
    for seat, update in sorted(updates.items()):
        try:
            update.check(state.spec)
            usable[seat] = update
        except RefusedUpdate as error:
            refusals[seat] = error.code
    theirs = proposed.refusals if proposed else {}
    return usable, {seat: theirs.get(seat, code) for seat, code in sorted(refusals.items())}


def _scored(state: State, updates: Mapping[int, Update], step: Step) -> tuple[Step, float, float]:
    """The step, with its model's score and loss. If those are not finite, no step and the current model's."""
    for tried in (step, Step()):
        model = state.model_after(updates, tried)
        if (score := state.scorer.score(model)) and math.isfinite(loss := steering_loss(state.scorer, model)):
            return tried, score.value, loss
    raise AssertionError("the current model had a finite score when it was taken")
