"""When one member may endorse another's verdict. Floats differ between machines, so they are compared with room."""

import math
from collections.abc import Mapping
from enum import StrEnum

from trainer.pay.rule import Value
from trainer.pay.standing import LEAST_EVIDENCE, Evidence
from trainer.round.awarding import awarded, round_for_rule
from trainer.round.state import State
from trainer.round.verdict import Step, Term, Verdict
from trainer.task.update import Update

EVIDENCE_TOLERANCE = 1e-3  # of a credit
STEP_TOLERANCE = 1e-2  # of all terms' sizes together
LOSS_TOLERANCE = 1e-4
VALUE_TOLERANCE = 1e-3  # of all values' sizes together


class Objection(StrEnum):
    """The part of another member's verdict that does not hold. Each reads as the end of "it has ..."."""

    REFUSALS = "other refusals"
    EVIDENCE = "other credits"
    STEP = "another step"
    SCORE = "another score"
    BASELINE = "another baseline"
    BEST = "another best model or best score"
    VALUES = "other values"
    AWARD = "points or statements that do not follow from its values"


def objection(state: State, updates: Mapping[int, Update], mine: Verdict, theirs: Verdict) -> Objection | None:
    """Why `theirs` cannot be endorsed by a member whose own verdict on these updates is `mine`, or None if it can."""
    if theirs.refusals != mine.refusals or theirs.notes:
        return Objection.REFUSALS
    if not same_evidence(state, mine.evidence, theirs.evidence):
        return Objection.EVIDENCE
    if not same_step(mine.step, theirs.step):
        return Objection.STEP
    if abs(theirs.score - mine.score) > state.scorer.tolerance(mine.score) or not same_loss(mine, theirs):
        return Objection.SCORE
    if state.round == 0:
        if abs(theirs.best_score - mine.best_score) > state.scorer.tolerance(mine.best_score):
            return Objection.BASELINE
        near = {name: getattr(mine, name) for name in ("score", "best_score", "loss")}
        return None if theirs.changed(**near) == mine else Objection.AWARD
    best_score = theirs.score if theirs.improved else state.best_score
    if not mine.improved == theirs.improved == improves(state, theirs) or theirs.best_score != best_score:
        return Objection.BEST
    played = round_for_rule(state, updates, theirs)
    if not (state.rule.exact or same_values(state, mine, theirs.values)):
        return Objection.VALUES
    values = state.rule.values(played, 0) if state.rule.exact else theirs.values
    return None if awarded(state, played, theirs, values) == theirs else Objection.AWARD


def improves(state: State, verdict: Verdict) -> bool:
    """Whether the round's model has the lowest loss on the steering rows so far."""
    assert verdict.loss is not None and state.best_loss is not None
    return bool(verdict.step.updates) and verdict.loss < state.best_loss


def same_loss(mine: Verdict, theirs: Verdict) -> bool:
    """Whether the two losses on the steering rows differ only as arithmetic can."""
    assert mine.loss is not None
    return theirs.loss is not None and math.isclose(mine.loss, theirs.loss, rel_tol=LOSS_TOLERANCE, abs_tol=1e-7)


def same_evidence(state: State, mine: Evidence, theirs: Evidence) -> bool:
    """Whether the credits differ only as arithmetic can.

    A round that shows little gives small and unsteady credits, so the room includes a part of the earlier weight. That
    part falls with the square of the round's number, which bounds what all rounds together can shift.
    """
    if mine.credits.keys() != theirs.credits.keys():
        return False
    earlier = max((standing.weight for standing in state.standings.values()), default=0)
    weight = mine.weight + earlier / max(state.round, 1) ** 2 + LEAST_EVIDENCE
    pairs = [(mine.weight, theirs.weight, weight), (mine.error, theirs.error, max(weight, mine.error))]
    gain = mine.gain + 1
    pairs += [(mine.gain, theirs.gain, gain)]
    pairs += [(mine.distinctness, theirs.distinctness, mine.distinctness)]
    for seat, own in mine.credits.items():
        other = theirs.credits[seat]
        pairs += [(own.usefulness, other.usefulness, max(weight, abs(own.usefulness)))]
        pairs += [(own.gain, other.gain, max(gain, own.gain)), (own.copies, other.copies, own.copies)]
    return all(abs(own - other) <= EVIDENCE_TOLERANCE * room for own, other, room in pairs)


def same_step(mine: Step, theirs: Step) -> bool:
    """Whether the steps differ only as arithmetic can. Theirs may lack a term that is next to nothing, but add none.

    The differences are summed over the terms, so that a proposer cannot take a little from each of many.
    """
    own, other = _terms(mine), _terms(theirs)
    if theirs.averages_statistics or other.keys() - own.keys():
        return False
    if not all(math.isclose(term.length, own[name].length, rel_tol=1e-6) for name, term in other.items()):
        return False
    differences = [abs(term.size - (other[name].size if name in other else 0)) for name, term in own.items()]
    sizes = [term.size for term in own.values()]
    each_close = max(differences, default=0) <= 5 * STEP_TOLERANCE * max(sizes, default=0)
    return each_close and math.fsum(differences) <= STEP_TOLERANCE * math.fsum(sizes)


def _terms(step: Step) -> dict[str, Term]:
    terms = [*step.updates.items(), ("momentum", step.momentum), ("cover", step.cover)]
    return {str(name): term for name, term in terms if term}


def same_values(state: State, mine: Verdict, theirs: Mapping[int, Value]) -> bool:
    """Whether sampled values differ only as arithmetic can. The differences are summed over the sellers."""
    if mine.statements.keys() != theirs.keys() or any(each.usefulness is not None for each in theirs.values()):
        return False
    pairs = [(own, theirs[seat]) for seat, own in mine.statements.items()]
    room = state.scorer.tolerance(mine.score) + VALUE_TOLERANCE * math.fsum(abs(own.value) for own, _ in pairs)
    values = sum(abs(own.value - other.value) for own, other in pairs)
    errors = sum(abs(own.stderr - other.stderr) for own, other in pairs)
    return max(values, errors) <= room
