"""Between a round and its pay rule: what the rule is shown, and how its values become points and statements."""

import math
from collections.abc import Mapping
from functools import cache

from trainer.pay.rule import Round, Value
from trainer.pay.statement import Statement
from trainer.round.state import State
from trainer.round.verdict import Verdict
from trainer.task.update import Update


def round_for_rule(state: State, updates: Mapping[int, Update], verdict: Verdict) -> Round:
    """The round that `verdict` decides, as a pay rule sees it. Its points and statements are not read."""
    terms, scorer = dict(sorted(verdict.step.updates.items())), state.scorer
    total = math.fsum(term.size for term in terms.values())
    best_loss = verdict.loss if verdict.improved else state.best_loss
    return Round(
        number=state.round,
        updates={seat: updates[seat] for seat in terms},
        figures={seat: updates[seat].figures for seat in sorted(verdict.evidence.credits) if seat in updates},
        coefficients={seat: term.coefficient for seat, term in terms.items()},
        parts={seat: term.size / total for seat, term in terms.items()},
        standings=state.standings_after(verdict),
        improved=verdict.improved,
        beats_baseline=scorer.metric.signed(verdict.best_score) > scorer.metric.signed(state.baseline),
        gain=(state.initial_loss or 0) - (best_loss or 0),
        initial=state.initial,
        before=state.current,
        after=cache(lambda: state.model_after(updates, verdict.step)),
        rows=lambda: scorer.keywords(scorer.bundle.steering) | {"scheduler": scorer.scheduler},
    )


def awarded(state: State, played: Round, verdict: Verdict, values: Mapping[int, Value]) -> Verdict:
    """The verdict with its points and statements. This is exact, so members who accept the values get the same."""
    values = {seat: values.get(seat, Value()) for seat in played.standings}
    award = state.rule.award(played, values, state.award)
    total = sum(award.points.values()) or 1
    statements = {
        seat: Statement(
            **values[seat]._asdict(),
            share=award.points.get(seat, 0) / total,
            copies=standing.copies,
            drawn=standing.drawn,
            used=standing.used,
            refusals=dict(sorted(standing.refusals.items())),
        )
        for seat, standing in played.standings.items()
    }
    return verdict.changed(points=award.points, withheld=award.withheld, details=award.details, statements=statements)
