import numpy as np
import pytest

from tests.round.small import shares, times
from trainer.data.examples import Examples
from trainer.round.averaging import norm
from trainer.round.transitions import decide
from trainer.round.verdict import Finding
from trainer.workflows.simulation import honest


@pytest.fixture(scope="module")
def five(digits):
    return digits.after(digits.sellers(5))


@pytest.fixture(scope="module")
def six(digits):
    return digits.after(digits.sellers(6))


def beside_five(task, cheat):
    return task.after(task.sellers(5) + cheat(task.rows[5], np.random.default_rng(0)))


def untouched(state, seats):
    return not any(state.statements[seat].reasons for seat in range(seats))


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("zeros", "changes nothing"),
        ("noise", "cannot be told from noise"),
        ("replay", "only repeats earlier global steps"),
        ("replay with 100% noise", "cannot be told from noise"),
        ("flipped labels", "learnt nothing"),
        ("shuffled labels", "learnt nothing"),
        ("opposite update", "had to help clearly"),
        ("opposite update, times 10", "learnt nothing"),
        ("NaN", "NaN"),
    ],
)
def test_a_worthless_seller_earns_nothing_and_leaves_no_trace(digits, cheats, five, kind, reason):
    state = beside_five(digits, cheats.WORTHLESS[kind])
    assert state.points == five.points and state.best.dumps() == five.best.dumps()
    assert reason in " ".join(state.statements[5].reasons)
    assert untouched(state, 5)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("10 times the samples", "too short for the samples"),
        ("update times 10", "too long for the samples"),
        ("copy with 10% noise", "near-copy"),
    ],
)
def test_inflating_an_update_does_not_pay(digits, cheats, six, kind, reason):
    state = beside_five(digits, cheats.INFLATED[kind])
    assert 0 < shares(state)[5:].sum() <= 1.05 * shares(six)[5]
    assert reason in " ".join(state.statements[max(state.statements)].reasons)
    assert untouched(state, 5)


@pytest.mark.parametrize("kind", ["flipped labels", "shuffled labels", "opposite update, times 10", "replay"])
def test_the_guards_hold_with_five_parameters(slopes, cheats, kind):
    state = beside_five(slopes, cheats.WORTHLESS[kind])
    assert shares(state)[5] == 0 and state.best_score < 0.55


def test_without_guards_a_cheat_wrecks_the_model(digits, cheats, five):
    cheat = cheats.WORTHLESS["opposite update, times 10"](digits.rows[5], None)
    assert digits.after(digits.sellers(5) + cheat, guards=False).best_score < 0.3 < 0.7 < five.best_score


def test_a_large_seller_is_held_to_twice_the_median_weight(digits):
    large = Examples(*(np.concatenate([getattr(rows, name) for rows in digits.rows[4:]]) for name in "xy"))
    state = digits.after(digits.sellers(4), rounds=1)
    updates = digits.updates(state, 4) | {4: honest(large)(state.current, 0)}
    verdict = decide(state, updates, 0)
    assert Finding.CAPPED in verdict.findings[4] and Finding.SCALED not in verdict.findings[4]
    pulls = [verdict.coefficients[seat] * norm(update.delta) for seat, update in updates.items()]
    assert pulls[4] / np.median(pulls) == pytest.approx(2 * 2**0.5, rel=1e-3)


def test_an_update_too_long_to_clip_is_dropped(digits):
    state = digits.state()
    updates = digits.updates(state, 4)
    assert decide(state, updates | {3: times(updates[3], 1e12)}, 0).findings == {3: (Finding.OVERSIZED,)}


def test_of_two_sellers_the_one_that_does_harm_is_dropped(slopes):
    state = slopes.after(slopes.sellers(2), rounds=1)
    updates = slopes.updates(state, 2)
    verdict = decide(state, updates | {1: times(updates[1], 300)}, 0)
    assert Finding.HARMFUL in verdict.findings[1] and not verdict.coefficients


def of_classes(task, classes, part=0):
    x, y = (np.concatenate([getattr(rows, name) for rows in task.rows[part::2]]) for name in "xy")
    return honest(Examples(x[np.isin(y, classes)][:600], y[np.isin(y, classes)][:600]))


def test_honest_sellers_of_the_same_few_classes_are_not_copies(digits):
    sellers = [of_classes(digits, [digit], part) for digit in range(3) for part in range(2)]
    assert untouched(digits.after(sellers), 6)


def test_the_only_seller_of_a_class_is_not_useless(digits):
    sellers = [of_classes(digits, classes) for classes in ([0, 1, 2], [4, 5, 6], [7, 8, 9], [3])]
    assert digits.after(sellers).records[3].used == 3


def test_honest_sellers_are_not_touched_once_training_has_converged(digits, slopes):
    assert untouched(digits.after(digits.sellers(4), rounds=15), 4)
    state = slopes.after(slopes.sellers(6), rounds=15)
    assert [record.used for record in state.records.values()] == [15] * 6


def test_a_lightly_disguised_replay_earns_nothing_and_an_honest_late_seller_is_paid(digits, cheats):
    assert shares(beside_five(digits, cheats.disguised_replay(0.25)))[5] == 0
    turns = iter([cheats.scaled(np.nan)(digits.rows[5], None)[0], *[honest(digits.rows[5])] * 2])
    state = digits.after([*digits.sellers(5), lambda model, seed: next(turns)(model, seed)])
    assert state.records[5].used == 2 and shares(state)[5] > 0.08


def test_a_seller_that_turns_bad_stops_earning(digits, cheats):
    turncoat = cheats.turning(cheats.scaled(-10), after=1)(digits.rows[5], None)
    state = digits.after(digits.sellers(5) + turncoat)
    assert shares(state)[5] == 0 and state.statements[5].reasons[0].startswith("no new points")
