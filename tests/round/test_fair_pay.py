"""The default rule on small tasks. benchmarks/arena puts it through many more."""

from dataclasses import replace

import numpy as np
import pytest

from tests.round.small import SELLERS, Task, shares, times
from trainer import valuation
from trainer.base.errors import InputError
from trainer.pay.standing import Standing, middle
from trainer.round.evidence import weigh
from trainer.round.measurement import Measurement
from trainer.round.transitions import decide
from trainer.task.bundle import ValidationBundle
from trainer.workflows.simulation import federated_average, honest, opened, play

ROUNDS = 5


@pytest.fixture(scope="module")
def five(digits):
    return digits.after(digits.sellers(5), ROUNDS)


def with_cheat(digits, cheat, rounds=ROUNDS):
    return digits.after([*digits.sellers(4), *cheat(digits.rows[4], np.random.default_rng(0))], rounds)


def test_equal_sellers_earn_about_the_same_from_a_cold_start_and_a_warm_one(digits, five):
    assert shares(five) == pytest.approx(np.full(5, 0.2), abs=0.06)
    warm = digits.after([honest(digits.rows[11])], rounds=2).best
    *_, (state, _) = play(opened(ValidationBundle.of(warm, digits.bundle.validation)), digits.sellers(5), ROUNDS)
    assert shares(state) == pytest.approx(np.full(5, 0.2), abs=0.08)
    assert all(0.005 < statement.share_stderr < 0.08 for statement in state.statements.values())


@pytest.mark.parametrize("factor", [2**-40, 0.5, 1.8, 10, 1e12])
def test_an_updates_length_and_claimed_rows_change_nothing(digits, five, factor):
    updates = digits.updates(five, 5)
    truth = decide(five, updates, 0)
    verdict = decide(five, updates | {0: replace(times(updates[0], factor), samples=10**9)}, 0)
    assert verdict.loss == pytest.approx(truth.loss, rel=1e-4)
    for seat, credit in truth.evidence.credits.items():
        assert verdict.evidence.credits[seat].model_dump() == pytest.approx(credit.model_dump(), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("rounds", [1, ROUNDS])
@pytest.mark.parametrize("first", [0, 3, 6, 9])
def test_worthless_sellers_earn_next_to_nothing_and_cost_the_model_little(digits, cheats, first, rounds):
    rng, kinds = np.random.default_rng(0), list(cheats.WORTHLESS.values())[first : first + 3]
    state = digits.after([*digits.sellers(4), *(kind(digits.rows[4], rng)[0] for kind in kinds)], rounds)
    assert shares(state)[4:].max() < 0.02
    assert state.best_loss < 1.05 * digits.after(digits.sellers(4), rounds).best_loss


@pytest.mark.parametrize(
    "trick",
    [
        "the same rows under 3 keys",
        "a copy with 10% noise",
        "u + n and u - n",
        "one key a layer",
        "the mean of 4 trainings",
    ],
)
def test_extra_keys_and_effort_earn_little_more(digits, cheats, five, trick):
    assert shares(with_cheat(digits, cheats.EFFORT[trick]))[4:].sum() < 1.3 * shares(five)[4]


def test_a_majority_of_keys_on_one_data_set_is_paid_as_one(digits):
    state = digits.after([*digits.sellers(2), *[honest(digits.rows[2])] * 3], ROUNDS)
    assert shares(state)[2:].sum() == pytest.approx(1 / 3, abs=0.1)
    assert "pay is divided by" in state.statements[2].explanation
    assert "pay is divided by" not in state.statements[0].explanation


def test_a_few_rows_repeated_earn_little(digits, cheats, five):
    assert shares(with_cheat(digits, cheats.tenth_repeated))[4] < 0.4 * shares(five)[4]


def test_pay_rises_with_rows_and_falls_with_noise(digits):
    rng, rows = np.random.default_rng(0), digits.rows
    more = replace(rows[0], **{name: np.concatenate([getattr(r, name) for r in rows[5:9]]) for name in "xy"})
    noisy = replace(rows[3], x=rows[3].x + 0.5 * rng.standard_normal(rows[3].x.shape, np.float32))
    mislabelled = replace(rows[4], y=np.where(rng.random(600) < 0.4, rng.permutation(rows[4].y), rows[4].y))
    paid = shares(
        digits.after(list(map(honest, [more, rows[0], rows[1], rows[2].take(slice(150)), noisy, mislabelled])), ROUNDS)
    )
    assert paid[0] > paid[1:3].max() and paid[1:3].min() > max(paid[3], 2 * paid[4:].max())


def test_the_only_holder_of_a_class_earns_more_than_the_mean_and_the_class_is_learnt(digits):
    sellers = [*(honest(rows.take(rows.y != 3)) for rows in digits.rows[:4]), honest(digits.rows[4])]
    state, plain = digits.after(sellers, ROUNDS), digits.bundle.checkpoint
    for seed in range(ROUNDS):
        plain = federated_average(plain, [seller(plain, seed) for seller in sellers])
    threes = state.scorer.keywords(np.flatnonzero(digits.bundle.validation.y == 3))
    assert shares(state)[4] > 0.2 and shares(state).min() > 0.05
    assert valuation.score(state.best.module(), **threes).value > valuation.score(plain.module(), **threes).value + 0.1


def test_sellers_drawn_in_turn_are_paid_alike(digits):
    assert shares(digits.after(digits.sellers(8), rounds=4, per_round=4)) == pytest.approx(np.full(8, 1 / 8), abs=0.05)


def test_a_seller_that_delivers_once_earns_a_fraction(digits):
    def lazy(model, seed):
        if model is not first.current:
            raise InputError("it posts nothing")
        return digits.sellers(5)[4](model, seed)

    first = digits.state()
    *_, (state, _) = play(first, [*digits.sellers(4), lazy], 4)
    assert 0 < shares(state)[4] < 0.4 * shares(state)[:4].mean()


def test_the_middle_is_a_median_that_never_jumps():
    assert middle([1, 5, 100], [1, 1, 1]) == pytest.approx(5) and middle([], []) == 0
    sweep = [middle([0, 1], [1, weight]) for weight in np.linspace(0, 3, 1001)]
    assert (sweep[0], sweep[-1]) == pytest.approx((0, 1)) and np.abs(np.diff(sweep)).max() < 0.01


@pytest.mark.parametrize("seed", range(2))
def test_noise_does_not_take_over_where_the_first_round_only_teaches_how_rare_a_class_is(tmp_path, cheats, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1600 + 600 * SELLERS, 8)).astype(np.float32)
    y = (x[:, 0] * x[:, 1] + 0.3 * rng.normal(size=len(x)) > 1.9).astype(np.int64)
    task = Task.saved(tmp_path, x, y, 1600, 600, 'metric = "log_loss"', '[training]\noptimizer = "adam"')
    junk = [cheats.WORTHLESS[kind](task.rows[5], rng)[0] for kind in ("noise", "replay", "replay with 100% noise")]
    state = task.after([*task.sellers(5), *junk], ROUNDS)
    assert shares(state)[5:].max() < 0.02 and state.best_loss < 1.15 * task.after(task.sellers(5), ROUNDS).best_loss


def test_in_a_crowd_the_cleanest_sellers_are_not_taken_for_copies():
    rng, noises = np.random.default_rng(0), np.linspace(0.6, 1.6, 40)
    updates = rng.normal(size=4000) + noises[:, None] * rng.normal(size=(40, 4000))
    units, ones = updates / np.linalg.norm(updates, axis=1, keepdims=True), np.ones(40)
    measured = Measurement(1.0, ones, units @ units.T, 20 * ones, 20 * ones, ones, ones)
    evidence = weigh(measured, dict.fromkeys(range(40), Standing()))
    assert max(credit.copies for credit in evidence.credits.values()) < 1.2 * evidence.distinctness
