from dataclasses import replace

import numpy as np
import pytest
from trainer.round.points import apportion

from tests.round.small import times
from trainer.round import guards
from trainer.round.averaging import norm
from trainer.round.transitions import advance, agrees, appraise, decide, opening, reward, start
from trainer.round.verdict import Finding
from trainer.workflows.simulation import opened

SEED, REFUSED = 7, {6: "it posted nothing"}


@pytest.fixture(scope="module")
def second_round(digits):
    state = digits.after(digits.sellers(5), rounds=1)
    updates = digits.updates(state, 6)
    updates |= {4: times(updates[4], 10), 5: times(updates[5], 0)}
    return state, updates, decide(state, updates, SEED, refused=REFUSED)


def objection(state, updates, theirs, refused=REFUSED):
    return agrees(state, decide(state, updates, SEED, proposed=theirs, refused=refused), theirs)


def edited(verdict, **changes):
    return verdict.model_copy(update=changes)


def stated(verdict, seat, **changes):
    return edited(verdict, statements=verdict.statements | {seat: edited(verdict.statements[seat], **changes)})


def revalued(state, verdict, factors):
    """A careful lie: the points and shares follow from the false values."""
    for seat, factor in factors.items():
        verdict = stated(verdict, seat, value=verdict.statements[seat].value * factor)
    return apportion(state, verdict, verdict.statements)


LIES = {
    "a higher score": (lambda s, v: edited(v, score=v.score + 0.005, best_score=v.score + 0.005), "score"),
    "a higher best": (lambda s, v: edited(v, best_score=v.score + 0.001), "best score"),
    "no gain": (lambda s, v: edited(v, improved=False, best_score=s.best_score), "best"),
    "a larger weight": (lambda s, v: edited(v, coefficients=v.coefficients | {0: v.coefficients[0] + 999}), "coeff"),
    "a dropped update used": (lambda s, v: edited(v, coefficients=v.coefficients | {5: 1}), "coefficients"),
    "a false charge": (lambda s, v: edited(v, findings=v.findings | {0: (Finding.HARMFUL,)}), "drops"),
    "a hidden clip": (lambda s, v: edited(v, findings=v.findings | {4: ()}), "drops"),
    "a false refusal": (lambda s, v: edited(v, refusals=v.refusals | {0: "unreadable"}), "refuses"),
    "one more point": (lambda s, v: edited(v, points=v.points | {0: v.points[0] + 1}), "points"),
    "points for a stranger": (lambda s, v: edited(v, points=v.points | {9: 1}), "points"),
    "no points": (lambda s, v: edited(v, points={}), "points"),
    "a higher value": (lambda s, v: revalued(s, v, {0: 1.03}), "values"),
    "a little from each": (lambda s, v: revalued(s, v, dict.fromkeys(range(1, 5), 0.992)), "values"),
    "a false error": (lambda s, v: stated(v, 0, stderr=0.1), "values"),
    "a false share": (lambda s, v: stated(v, 0, share=0.5), "statements"),
    "a false reason": (lambda s, v: stated(v, 0, reasons=("cheated",)), "statements"),
    "a missing statement": (lambda s, v: edited(v, statements={0: v.statements[0]}), "values"),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_lying_proposer_is_caught(second_round, lie):
    state, updates, truth = second_round
    forge, subject = LIES[lie]
    assert agrees(state, truth, truth) is None
    assert agrees(state, truth, forge(state, truth))
    assert subject in objection(state, updates, forge(state, truth))


def test_a_false_opening_is_caught_and_a_near_one_fixes_the_baseline(slopes):
    state = start(slopes.job)
    mine = opening(state)
    assert "baseline" in agrees(state, mine, edited(mine, best_score=mine.best_score * 1.01))
    assert "before any" in agrees(state, mine, edited(mine, points={0: 1}))
    near = edited(mine, best_score=mine.best_score * (1 + 1e-5))
    assert agrees(state, mine, near) is None
    assert advance(state, {}, near).baseline == near.best_score


@pytest.mark.parametrize("name", ["digits", "slopes"])
@pytest.mark.parametrize("method", ["afs", "tmc", "multi-cal"])
def test_members_whose_arithmetic_differs_agree_and_hold_the_same_model(name, method, request):
    task = request.getfixturevalue(name)
    one = task.state(method=method, tolerance=0.02)
    x = task.job.validation.x.copy()
    x[64:] *= 1 + 1e-5 * np.random.default_rng(0).standard_normal(x[64:].shape, np.float32)  # the first key the sketch
    other = opened(replace(one.scorer.job, validation=replace(task.job.validation, x=x)))
    other = replace(other, baseline=one.baseline, best_score=one.best_score)
    for _ in range(2):
        updates = task.updates(one, 8 if method == "afs" else 4)
        theirs = decide(one, updates, SEED)
        assert objection(other, updates, theirs, {}) is None
        one, other = advance(one, updates, theirs), advance(other, updates, theirs)
        assert one.current.dumps() == other.current.dumps() and one.points


def test_a_guard_on_its_threshold_follows_the_proposer(digits, monkeypatch):
    state = digits.state()
    updates = digits.updates(state, 5)
    usual = sorted(norm(updates[seat].delta) for seat in range(4))[2]
    updates[4] = times(updates[4], 2 * usual / norm(updates[4].delta))

    def machine(error):
        monkeypatch.setattr(guards, "norm", lambda delta: (n := norm(delta)) * (1 + error * (n > 1.5 * usual)))

    machine(+3e-7)
    theirs = decide(state, updates, SEED)
    machine(-3e-7)
    assert agrees(state, decide(state, updates, SEED), theirs)
    assert objection(state, updates, theirs, {}) is None


def test_a_near_tie_with_the_best_score_follows_the_proposer(slopes):
    state = slopes.after(slopes.sellers(3), rounds=1)
    updates = slopes.updates(state, 3)
    score = decide(state, updates, SEED).score
    state = replace(state, best_score=score * (1 - 1e-6))
    appraisal = appraise(state, updates, SEED)
    better = edited(appraisal.verdict, score=score * (1 - 2e-6), best_score=score * (1 - 2e-6), improved=True)
    theirs = reward(replace(appraisal, verdict=better))
    assert agrees(state, reward(appraisal), theirs)
    assert objection(state, updates, theirs, {}) is None


def test_sampling_that_stopped_a_stage_apart_follows_the_proposer(digits):
    def verdict(tolerance, strictness=1.0):
        state = digits.state(method="tmc", tolerance=tolerance)
        return state, reward(replace(appraise(state, updates, SEED), strictness=strictness))

    updates = digits.updates(digits.state(), 4)
    for tolerance in np.linspace(0.04, 0.045, 8).tolist():
        (state, mine), (_, theirs) = verdict(tolerance), verdict(tolerance, 0.98)
        if agrees(state, mine, theirs):
            break
    assert agrees(state, mine, theirs)
    assert objection(state, updates, theirs, {}) is None


def test_a_seller_that_fails_each_member_in_another_way_cannot_split_them(second_round):
    state, updates, theirs = second_round
    assert objection(state, updates, theirs, {6: "the update holds NaN"}) is None
