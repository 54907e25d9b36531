from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.round.small import Task, shares, times
from trainer.base.errors import InputError
from trainer.round import sketch
from trainer.round.averaging import averaged
from trainer.round.transitions import advance, decide, noise_floor, opening, start
from trainer.round.verdict import WHOLE, Finding, Verdict
from trainer.task.update import Update
from trainer.valuation import value_sellers
from trainer.workflows.simulation import play


@pytest.fixture(scope="module")
def batch_norm(digits, tmp_path_factory):
    rows = [np.load(digits.folder / f"{seat}.npz") for seat in range(2)]
    x, y = (np.concatenate([each[name] for each in rows]) for name in "xy")
    model = f"architecture = '{Path(__file__).parents[1] / 'user_models.py'}:residual_cnn'"
    return Task.saved(tmp_path_factory.mktemp("norm"), x, y, 200, 80, 'metric = "accuracy"', model)


def test_the_average_is_the_exact_sum_in_any_order_of_arrival(slopes):
    state = slopes.state()
    updates, coefficients = slopes.updates(state, 4), {0: 123_456_789, 1: 1, 2: 99_999_999, 3: 7_654_321}
    model = averaged(state.current, updates, coefficients)
    assert averaged(state.current, updates, dict(reversed(coefficients.items()))).dumps() == model.dumps()
    for name, tensor in model.trained.items():
        for place, found in enumerate(tensor.flatten().tolist()):
            terms = (Fraction(updates[s].delta[name].flatten()[place].item()) * c for s, c in coefficients.items())
            exact = Fraction(state.current.weights[name].flatten()[place].item()) + sum(terms) / WHOLE
            assert found == np.float32(float(exact))


def test_batch_norm_counts_in_integers_and_keeps_its_variances_positive(batch_norm):
    state = batch_norm.after(batch_norm.sellers(3), rounds=2)
    count = state.current.weights["stem.1.num_batches_tracked"]
    assert (count.dtype, count.item()) == (torch.int64, 40)
    assert state.best_score > 0.3 and shares(state).min() > 0
    hostile = batch_norm.updates(state, 1)[0]
    hostile.delta["stem.1.running_var"].fill_(-1e6)
    assert averaged(state.current, {0: hostile}, {0: WHOLE}).weights["stem.1.running_var"].eq(0).all()


def test_statistics_that_wreck_the_model_are_dropped(batch_norm):
    state = batch_norm.after(batch_norm.sellers(4), rounds=1)
    updates = batch_norm.updates(state, 4)
    updates[3].delta["stem.1.running_mean"].fill_(1e6)
    verdict = decide(state, updates, 0)
    assert list(verdict.coefficients) == [0, 1, 2] and verdict.improved


def test_a_member_rebuilds_its_state_from_verdicts_and_used_updates_alone(digits):
    live, rebuilt = digits.state(), start(digits.job)
    rebuilt = advance(rebuilt, {}, opening(rebuilt))
    for seed in range(3):
        updates = digits.updates(live, 5)
        updates |= {3: times(updates[3], 10), 4: times(updates[4], 0), 2: replace(updates[2], samples=6000)}
        verdict = decide(live, updates, seed, refused={5: "it posted nothing"})
        assert decide(rebuilt, updates, seed, refused={5: "it posted nothing"}) == verdict
        live = advance(live, updates, verdict)
        sent = Verdict.parse(verdict.encode(), "the report")
        rebuilt = advance(rebuilt, {seat: updates[seat] for seat in range(4)}, sent)
        assert rebuilt.current.dumps() == live.current.dumps()
    assert live.statements[5].reasons == ("not used in 3 rounds: it posted nothing",)
    with pytest.raises(InputError, match="seat 0's update"):
        advance(live, {}, verdict)


def test_with_every_seller_in_every_round_the_game_is_the_papers(digits):
    state, sums = digits.state(), {}
    for seed in range(3):
        updates = {s: replace(u, samples=500 + 100 * s) for s, u in digits.updates(state, 4).items()}
        sums = {s: {n: t + sums[s][n] if sums else t for n, t in u.delta.items()} for s, u in updates.items()}
        state = advance(state, updates, decide(state, updates, seed))
    rows = digits.job.validation
    plain = value_sellers(state.initial.module(), list(sums.values()), [500, 600, 700, 800], rows.x, rows.y)
    assert shares(state) == pytest.approx(plain.shares, abs=1e-3)


@pytest.mark.parametrize(
    ("drawn", "sound", "moves"), [(5, 0, 0), (5, 2, 0), (3, 2, 0), (2, 1, 0), (5, 3, 1), (1, 1, 1)]
)
def test_too_few_usable_updates_leave_the_model_as_it_was(digits, drawn, sound, moves):
    state = digits.state()
    updates = {seat: u if seat < sound else times(u, 0) for seat, u in digits.updates(state, drawn).items()}
    verdict = decide(state, updates, 0, drawn=drawn)
    assert (advance(state, updates, verdict).current.dumps() != state.current.dumps()) == moves
    assert bool(verdict.points) == verdict.improved == moves
    assert all((Finding.HELD in verdict.findings.get(seat, ())) != moves for seat in range(sound))


def test_a_round_with_no_posts_changes_nothing(digits):
    state = digits.after(digits.sellers(3), rounds=1)
    verdict = decide(state, {}, 0, drawn=3, refused=dict.fromkeys(range(3), "it posted nothing"))
    assert (verdict.score, verdict.best_score, verdict.points) == (state.best_score, state.best_score, state.points)


def test_points_stay_with_the_best_model(digits):
    state = digits.after(digits.sellers(3), rounds=2, guards=False)
    updates = {seat + 3: times(update, -3) for seat, update in digits.updates(state, 3).items()}
    verdict = decide(state, updates, 0)
    after = advance(state, updates, verdict)
    assert verdict.score < state.best_score == after.best_score
    assert after.best is state.best and after.current is not state.current
    assert after.points == state.points and set(after.points) == {0, 1, 2}


def test_a_model_that_blows_up_is_not_taken_even_without_guards(slopes):
    state = slopes.state(guards=False)
    updates = slopes.updates(state, 3)
    verdict = decide(state, updates | {0: times(updates[0], 1e17)}, 0)
    assert not verdict.coefficients and verdict.score == pytest.approx(state.baseline)


def test_a_coalition_that_blows_up_costs_only_its_longest_update(digits, monkeypatch):
    from trainer import valuation

    def fragile(model, updates, *arguments, **options):
        if len(updates) == 4:
            raise valuation.NotFinite((1, 2))
        return value_sellers(model, updates, *arguments, **options)

    monkeypatch.setattr(valuation, "value_sellers", fragile, raising=False)
    state = digits.state()
    updates = digits.updates(state, 4)
    assert set(decide(state, updates | {2: times(updates[2], 1.5)}, 0).points) == {0, 1, 3}


def test_sellers_drawn_in_turn_are_paid_alike_and_values_add_up_to_the_gain(digits):
    state = digits.after(digits.sellers(9), rounds=6, per_round=3)
    assert state.best is state.current
    assert shares(state) == pytest.approx(np.full(9, 1 / 9), abs=0.025)
    total = sum(statement.value for statement in state.statements.values())
    assert total == pytest.approx(state.best_score - state.baseline, abs=0.003)


def test_one_round_of_four_earns_about_a_quarter(digits):
    def lazy(model, seed):
        if model is not first.current:
            raise InputError("it posted nothing")
        return digits.sellers(5)[4](model, seed)

    first = digits.state()
    state, _ = list(play(first, [*digits.sellers(4), lazy], 4))[-1]
    assert shares(state)[4] / shares(state)[:4].mean() == pytest.approx(0.25, abs=0.08)


def test_the_noise_floor_covers_the_scores_error_and_the_members_room(digits):
    state = digits.state()
    assert noise_floor(state) == pytest.approx(np.sqrt(state.baseline * (1 - state.baseline) / 999) + 2 * 2 / 1000)


def test_sketches_keep_angles_and_the_history_is_bounded():
    generator = torch.Generator().manual_seed(0)
    a, b = ({n: torch.randn(size, generator=generator) for n, size in (("w", 150_001), ("b", 77))} for _ in range(2))
    mixed = Update(1, {name: 0.6 * a[name] + 0.8 * b[name] for name in a}).delta
    units = sketch.directions(np.stack([sketch.sketch(each, b"secret") for each in (a, b, mixed)]))
    assert units.shape[1] == sketch.WIDTH
    assert units[2] @ units[:2].T == pytest.approx([0.6, 0.8], abs=0.02)
    steps = ()
    for step in np.eye(100):
        steps = sketch.remember(steps, step)
    assert len(steps) == sketch.MOST_STEPS and (sum(steps) == 1).all()
