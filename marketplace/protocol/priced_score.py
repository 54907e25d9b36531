"""The score that a decision gives the contract, which sets the price and can end the task."""

from marketplace.protocol import settlement
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Terms


def priced_score(task: Task, number: int, best: int, *, stop_at_target: bool) -> int:
    """For the decision of round `number`, whose best model scores `best`. All scores are in the chain's fixed point.

    The contract ends a task at its target. To train on, the score is held one unit short of it until the last round,
    so a committee that vanishes meanwhile leaves the sellers the price of a score that is 1e-9 short of the target.
    """
    if not number:
        return best
    terms, earlier = task.terms, task.decisions[number - 1].proposal
    baseline, paid = task.decisions[0].proposal.best, any(settlement.seat_pay(task, earlier))
    best = never_falling(terms, baseline, earlier.best if paid else None, best)
    trains_on = not stop_at_target and number < terms.rounds and terms.target > baseline + terms.least_gain
    return min(best, terms.target - 1) if trains_on else best


def never_falling(terms: Terms, baseline: int, paid_at: int | None, best: int) -> int:
    """`best`, raised so that a price that was set by the score `paid_at` falls neither to nothing nor from the budget.

    The best model is picked on other rows than those that score it, so its score can fall. By then the buyer has been
    given the earlier model. Between those two ends, the price follows the score down as well as up.
    """
    if paid_at is None:
        return best
    return max(best, baseline + terms.least_gain, *[terms.target] * (paid_at >= terms.target - 1))


def may_be_adjusted(task: Task, priced: int) -> bool:
    """Whether a trained round's priced score can differ from its best model's, which then only the report gives."""
    terms = task.terms
    return priced in (task.decisions[0].proposal.best + terms.least_gain, terms.target - 1, terms.target)
