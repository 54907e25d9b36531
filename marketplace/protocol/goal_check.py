"""What makes a task's goal fair. The buyer checks it before any money moves, and each member again."""

from marketplace.protocol.terms import SCORE_SCALE, Terms, from_chain_score, to_chain_score
from trainer.base.errors import InputError
from trainer.round.state import State
from trainer.round.transitions import noise_floor


def goal_notes(terms: Terms, state: State) -> list[str]:
    """For commands that only look at a task: a note on why it could not be published, if it could not."""
    try:
        check_goal(terms, state)
    except InputError as error:
        return [f"`task publish` would refuse this task: {error}"]
    return []


def check_goal(terms: Terms, state: State) -> None:
    """Raise unless the least gain is above noise and within reach, and the target is better than the baseline."""
    metric, scorer = state.spec.metric, state.scorer
    if (gain := terms.least_gain / SCORE_SCALE) <= (noise := noise_floor(state)):
        raise InputError(
            f"least_gain is {gain:g}, which noise alone could reach; raise it above {noise:.3g}, or add validation rows"
        )
    baseline, perfect = to_chain_score(scorer.metric.signed(state.baseline)), SCORE_SCALE * (metric == "accuracy")
    reached = f"{scorer.baseline_source} reaches {metric} {state.baseline:.4g}"
    if baseline + terms.least_gain >= perfect:
        room = (perfect - baseline) / SCORE_SCALE
        raise InputError(f"least_gain is {gain:g}, but {reached}, so a perfect model would gain {room:.4g}; lower it")
    if metric == "accuracy" and terms.target > SCORE_SCALE:
        raise InputError("the target is an accuracy over 1; write 98% as 0.98")
    if terms.target <= baseline:
        raise InputError(
            f"the target of {from_chain_score(terms.target):g} is no better than the baseline: {reached}; "
            "set a better one"
        )
