"""When one member may endorse another's verdict. Floats differ between machines, so they are compared with room."""

import math
from collections.abc import Mapping

from trainer.round.points import apportion
from trainer.round.state import State
from trainer.round.verdict import Statement, Verdict

COEFFICIENT_TOLERANCE = 1e-6  # relative, besides one unit of rounding
VALUE_TOLERANCE = 1e-3  # of all values' sizes together


def agrees(state: State, mine: Verdict, theirs: Verdict) -> str | None:
    """Why `theirs` cannot be endorsed, or None if it can."""
    room = state.scorer.tolerance(mine.score)
    if theirs.findings != mine.findings or theirs.refusals != mine.refusals:
        return "it drops, clips or refuses other updates"
    if theirs.figures != mine.figures:
        return "its figures are not those that the companies signed"
    if not same_coefficients(mine.coefficients, theirs.coefficients):
        return "its coefficients differ"
    if abs(theirs.score - mine.score) > room:
        return f"its score is {theirs.score:.6g}, not {mine.score:.6g}"
    if state.round == 0:
        if abs(theirs.best_score - mine.best_score) > state.scorer.tolerance(mine.best_score):
            return f"its baseline is {theirs.best_score:.6g}, not {mine.best_score:.6g}"
        empty = not (theirs.improved or theirs.points or theirs.statements or theirs.rewards)
        return None if empty else "it rewards sellers before any has trained"
    if theirs.improved != mine.improved or theirs.improved != improves(state, theirs):
        return "it takes another model for the best"
    if theirs.best_score != (theirs.score if theirs.improved else state.best_score):
        return "its best score is not the best model's"
    if not same_values(state, mine, theirs.statements):
        return "its sellers' values differ"
    implied = apportion(state, theirs, theirs.statements)
    if (implied.points, implied.rewards) != (theirs.points, theirs.rewards):
        return "its points do not follow from its values"
    return None if implied.statements == theirs.statements else "its statements do not follow from its points"


def improves(state: State, verdict: Verdict) -> bool:
    signed = state.scorer.metric.signed
    return any(verdict.coefficients.values()) and signed(verdict.score) > signed(state.best_score)


def same_coefficients(mine: Mapping[int, int], theirs: Mapping[int, int]) -> bool:
    return mine.keys() == theirs.keys() and all(
        bool(own) == bool(theirs[seat]) and abs(own - theirs[seat]) <= 1 + COEFFICIENT_TOLERANCE * own
        for seat, own in mine.items()
    )


def same_values(state: State, mine: Verdict, theirs: Mapping[int, Statement]) -> bool:
    """The differences are summed over sellers, so that a proposer cannot take a little from each of many."""
    if mine.statements.keys() != theirs.keys():
        return False
    pairs = [(own, theirs[seat]) for seat, own in mine.statements.items()]
    room = state.scorer.tolerance(mine.score) + VALUE_TOLERANCE * math.fsum(abs(own.value) for own, _ in pairs)
    values = sum(abs(own.value - other.value) for own, other in pairs)
    errors = sum(abs(own.stderr - other.stderr) for own, other in pairs)
    return max(values, errors) <= room
