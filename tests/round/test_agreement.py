from dataclasses import replace

import numpy as np
import pytest

from tests.round.small import times
from trainer.pay.rule import Value
from trainer.round.agreement import Objection, objection
from trainer.round.awarding import awarded, round_for_rule
from trainer.round.transitions import advance, appraise, decide, opening, reward, start
from trainer.round.verdict import Term
from trainer.task.refusal import Refusal

SEED, REFUSED = 7, {6: Refusal.ABSENT}


def second_round(digits, method):
    state = digits.after(digits.sellers(5), rounds=1, method=method)
    updates = digits.updates(state, 6)
    updates |= {4: times(updates[4], -1), 5: times(updates[5], 0)}
    return state, updates, decide(state, updates, SEED, refused=REFUSED)


@pytest.fixture(scope="module")
def default_round(digits):
    return second_round(digits, "aumann-shapley")


def endorsing(state, updates, theirs, refused=REFUSED):
    return objection(state, updates, decide(state, updates, SEED, proposed=theirs, refused=refused), theirs)


def edited(record, **changes):
    return record.model_copy(update=changes)


def stated(verdict, seat, **changes):
    return edited(verdict, statements=verdict.statements | {seat: edited(verdict.statements[seat], **changes)})


def credited(verdict, seat, name, factor):
    credits, own = verdict.evidence.credits, verdict.evidence.credits[seat]
    credits = credits | {seat: edited(own, **{name: getattr(own, name) * factor})}
    return edited(verdict, evidence=edited(verdict.evidence, credits=credits))


def with_term(verdict, seat, term):
    return edited(verdict, step=edited(verdict.step, updates=verdict.step.updates | {seat: term}))


def resized(verdict, seat, name, factor):
    term = verdict.step.updates[seat]
    return with_term(verdict, seat, edited(term, **{name: getattr(term, name) * factor}))


LIES = {
    "a higher score": (lambda v: edited(v, score=v.score + 0.005, best_score=v.score + 0.005), Objection.SCORE),
    "a lower loss": (lambda v: edited(v, loss=v.loss * 0.999), Objection.SCORE),
    "no loss": (lambda v: edited(v, loss=None), Objection.SCORE),
    "a higher best": (lambda v: edited(v, best_score=v.score + 0.001), Objection.BEST),
    "no gain": (lambda v: edited(v, improved=False), Objection.BEST),
    "a larger term": (lambda v: resized(v, 0, "size", 1.1), Objection.STEP),
    "a false length": (lambda v: resized(v, 0, "length", 0.5), Objection.STEP),
    "a harmful update used": (lambda v: with_term(v, 4, Term(size=1e-9, length=1e-12)), Objection.STEP),
    "statistics averaged": (lambda v: edited(v, step=edited(v.step, averages_statistics=True)), Objection.STEP),
    "more useful": (lambda v: credited(v, 0, "usefulness", 1.01), Objection.EVIDENCE),
    "more gain": (lambda v: credited(v, 0, "gain", 1.005), Objection.EVIDENCE),
    "a false charge of copying": (lambda v: credited(v, 0, "copies", 1.005), Objection.EVIDENCE),
    "a heavier round": (lambda v: edited(v, evidence=edited(v.evidence, weight=1e6)), Objection.EVIDENCE),
    "a false refusal": (lambda v: edited(v, refusals=v.refusals | {0: Refusal.UNREADABLE}), Objection.REFUSALS),
    "a sentence": (lambda v: edited(v, notes={0: "cheated"}), Objection.REFUSALS),
    "one more point": (lambda v: edited(v, points=v.points | {0: v.points[0] + 1}), Objection.AWARD),
    "points for a stranger": (lambda v: edited(v, points=v.points | {9: 1}), Objection.AWARD),
    "points withheld": (lambda v: edited(v, withheld=1000), Objection.AWARD),
    "a higher value": (lambda v: stated(v, 0, value=v.statements[0].value * 1.000001), Objection.AWARD),
    "a false share": (lambda v: stated(v, 0, share=0.5), Objection.AWARD),
    "a false reason": (lambda v: stated(v, 0, notes=("cheated",)), Objection.AWARD),
    "a missing statement": (lambda v: edited(v, statements={0: v.statements[0]}), Objection.AWARD),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_lying_proposer_is_caught(default_round, lie):
    state, updates, truth = default_round
    forge, part = LIES[lie]
    assert objection(state, updates, truth, truth) is None
    assert objection(state, updates, truth, forge(truth)) == endorsing(state, updates, forge(truth)) == part


@pytest.mark.parametrize("factors", [{0: 1.03}, dict.fromkeys(range(4), 0.992)])
def test_false_sampled_values_are_caught_though_the_points_follow_from_them(digits, factors):
    state, updates, truth = second_round(digits, "afs")
    values = {seat: Value(each.value * factors.get(seat, 1), each.stderr) for seat, each in truth.values.items()}
    lie = awarded(state, round_for_rule(state, updates, truth), truth, values)
    assert endorsing(state, updates, lie) == Objection.VALUES


def test_a_false_opening_is_caught_and_a_near_one_fixes_the_baseline(slopes):
    state = start(slopes.bundle)
    mine = opening(state)
    assert objection(state, {}, mine, edited(mine, best_score=mine.best_score * 1.01)) == Objection.BASELINE
    assert objection(state, {}, mine, edited(mine, points={0: 1})) == Objection.AWARD
    near = edited(mine, best_score=mine.best_score * (1 + 1e-5))
    assert objection(state, {}, mine, near) is None
    assert advance(state, {}, near).baseline == near.best_score


@pytest.mark.parametrize("name", ["digits", "slopes"])
@pytest.mark.parametrize("method", ["aumann-shapley", "afs", "tmc", "multi-cal"])
def test_members_whose_arithmetic_differs_agree_and_hold_the_same_model(name, method, request):
    task = request.getfixturevalue(name)
    one, rows = task.state(method), task.bundle.validation
    x = rows.x * (1 + 1e-6 * np.random.default_rng(0).standard_normal(rows.x.shape, np.float32))
    other = replace(one, scorer=replace(one.scorer, bundle=replace(task.bundle, validation=replace(rows, x=x))))
    for _ in range(3):
        updates = task.updates(one, 8 if method == "afs" else 4)
        theirs = decide(one, updates, SEED)
        assert decide(other, updates, SEED) != theirs and endorsing(other, updates, theirs, {}) is None
        one, other = advance(one, updates, theirs), advance(other, updates, theirs)
        assert one.current.dumps() == other.current.dumps() and one.award.points


def test_a_near_tie_with_the_best_loss_follows_the_proposer(digits):
    state = digits.after(digits.sellers(3), rounds=1)
    updates = digits.updates(state, 3)
    better = appraise(state, updates, SEED)
    state = replace(state, best_loss=better.loss * (1 - 1e-6))
    theirs = reward(state, updates, edited(better, loss=better.loss * (1 - 2e-6)), SEED)
    assert objection(state, updates, decide(state, updates, SEED), theirs) == Objection.BEST
    assert endorsing(state, updates, theirs, {}) is None


def test_sampling_that_stopped_a_stage_apart_follows_the_proposer(digits):
    first = digits.state("tmc")
    updates = digits.updates(first, 4)
    appraised = appraise(first, updates, SEED)
    for tolerance in np.linspace(0.04, 0.045, 8).tolist():
        spec = edited(first.spec, valuation=edited(first.spec.valuation, tolerance=tolerance))
        bundle = replace(digits.bundle, checkpoint=replace(first.initial, spec=spec))
        state = replace(first, scorer=replace(first.scorer, bundle=bundle))
        played = round_for_rule(state, updates, appraised)
        mine, theirs = (awarded(state, played, appraised, state.rule.values(played, SEED, x)) for x in (1, 0.98))
        if objection(state, updates, mine, theirs):
            break
    assert objection(state, updates, mine, theirs) == Objection.VALUES
    assert endorsing(state, updates, theirs, {}) is None


def test_a_seller_that_fails_each_member_in_another_way_cannot_split_them(default_round):
    state, updates, theirs = default_round
    assert endorsing(state, updates, theirs, {6: Refusal.NOT_FINITE}) is None
