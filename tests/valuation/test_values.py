"""Shapley's axioms, the metrics, and what the estimators promise."""

import doctest

import numpy as np
import pytest
import torch
from torch import nn

from tests.valuation.games import federation, plain_score, plain_values
from trainer.base.metrics import METRICS
from trainer.valuation import Readout, afs, api, design, exact_shapley, hoeffding_permutations, score, value_sellers
from trainer.valuation.estimator import PairRegression

SEEDS = range(3)
SIZES = pytest.mark.parametrize("sellers", [5, 18])  # enumerated, and sampled


def within_errors(first, second, stderr):
    return (np.abs(first - second) <= 4 * stderr + 1e-6).all()


@pytest.mark.parametrize("metric", METRICS)
def test_values_and_scores_follow_their_definitions(metric):
    arguments = federation(4, metric, rows=200)
    found = value_sellers(*arguments, metric=metric)
    assert found.values == pytest.approx(plain_values(*arguments, metric), abs=1e-6)
    assert found.exact and not found.stderr.any() and found.evaluations == 16
    assert found.shares == pytest.approx(found.values.clip(0) / found.values.clip(0).sum())
    model, _, _, x, y = arguments
    assert METRICS[metric].signed(score(model, x, y, metric).value) == pytest.approx(plain_score(model(x), y, metric))


def test_the_docstrings_example_gives_what_it_shows():
    failed, attempted = doctest.testmod(api)
    assert attempted and not failed


def test_a_tie_goes_to_the_first_class():
    logits = torch.tensor([[0.0, 0, 0], [0, 0, 0], [0, 1, 1], [0, 1, 1], [2, 0, 1]])
    assert score(nn.Identity(), logits, [0, 1, 1, 2, 0], "accuracy").value == 0.6


def test_smape_of_a_right_zero_is_zero():
    assert score(nn.Identity(), [[0.0], [1.0]], [0.0, 3.0], "smape").value == 0.25


def test_a_readout_scales_shifts_and_clips():
    readout = Readout(scale=2, offset=np.array([1, 1, 0]), bounds=(0, None))
    assert score(nn.Identity(), [[1.0], [-5.0], [2.0]], [3, 0, 1], "mae", readout) == pytest.approx((1, 1))


@SIZES
@pytest.mark.parametrize("seed", SEEDS)
def test_efficiency_symmetry_and_dummy(sellers, seed):
    model, updates, weights, x, y = federation(sellers, seed=seed)
    updates[1], weights[1], weights[2] = updates[0], weights[0], 0
    found = value_sellers(model, updates, weights, x, y, seed=seed, tolerance=0.01)
    mean = {name: sum(w * u[name] for w, u in zip(weights, updates, strict=True)) / sum(weights) for name in updates[0]}
    assert found.exact == (sellers == 5)
    assert found.values.sum() == pytest.approx(plain_values(model, [mean], [1], x, y, "accuracy")[0], abs=1e-9)
    assert within_errors(found.values[0], found.values[1], np.hypot(*found.stderr[:2]))
    assert found.values[2] == found.stderr[2] == 0


@SIZES
@pytest.mark.parametrize("seed", SEEDS)
def test_additivity_over_validation_sets(sellers, seed):
    *rest, x, y = federation(sellers, "mae", seed=seed)
    parts = (slice(None), slice(200), slice(200, None))
    whole, one, two = (
        value_sellers(*rest, x[rows], y[rows], metric="mae", tolerance=0.01, seed=seed) for rows in parts
    )
    stderr = np.linalg.norm([whole.stderr, one.stderr / 3, two.stderr * 2 / 3], axis=0)
    assert within_errors(whole.values, one.values / 3 + two.values * 2 / 3, stderr)


def test_zero_updates_are_worth_exactly_nothing():
    model, updates, *rest = federation(30)
    found = value_sellers(model, [{name: 0 * change for name, change in u.items()} for u in updates], *rest)
    assert found.exact and not found.values.any() and not found.shares.any()


@pytest.fixture
def sampling(monkeypatch):
    """Games that are small enough to check would otherwise be enumerated."""
    monkeypatch.setattr(afs, "_NEGLIGIBLE_COST", 0)


@pytest.mark.parametrize(
    ("metric", "sellers", "tolerance", "seeds"),
    [("accuracy", 12, 0.01, 100), ("log_loss", 11, 0.005, 30), ("rmse", 10, 0.005, 30)],
)
def test_error_bars_and_tolerance_hold_at_their_stated_rate(sampling, metric, sellers, tolerance, seeds):
    arguments = federation(sellers, metric, rows=1200 if metric == "accuracy" else 600, hidden=64)
    exact = value_sellers(*arguments, metric=metric, method="exact")
    runs = [value_sellers(*arguments, metric=metric, tolerance=tolerance, seed=seed) for seed in range(seeds)]
    assert not any(run.exact or run.capped for run in runs)
    misses = np.array([(run.values - exact.values) / run.stderr for run in runs])
    assert 0.92 <= (np.abs(misses) <= 1.96).mean() <= 0.995
    assert np.abs(misses.mean(0)).max() < 4 / seeds**0.5
    assert np.mean([np.abs(run.shares - exact.shares).max() <= tolerance for run in runs]) >= 0.88


def test_the_linearised_surrogate_saves_work_and_keeps_the_values(monkeypatch):
    model, updates, *rest = federation(26, "rmse", hidden=128)
    arguments = model, [{name: change / 5 for name, change in update.items()} for update in updates], *rest
    helped = value_sellers(*arguments, metric="rmse", tolerance=0.001)
    monkeypatch.setattr(afs.linearised, "MAX_VALUES", 0)
    alone = value_sellers(*arguments, metric="rmse", tolerance=0.001)
    assert helped.evaluations < alone.evaluations
    assert within_errors(helped.values, alone.values, np.hypot(helped.stderr, alone.stderr))


def test_many_sellers_of_two_kinds():
    """The exact values of 40 sellers follow from how many of each kind a coalition holds."""
    n, good, step = 40, 30, (1.0, -0.5)
    model = nn.Linear(1, 1, bias=False).requires_grad_(False)
    model.weight.zero_()
    x = torch.linspace(0.5, 1.5, 300)[:, None]
    updates = [{"weight": torch.tensor([[step[seller >= good]]])} for seller in range(n)]
    found = value_sellers(model, updates, [1] * n, x, 0.7 * x, metric="mae", tolerance=0.002)
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(n) >= good, (40_000, 1)), axis=1)
    slopes = np.where(orders, step[1], step[0]).cumsum(1) / np.arange(1, n + 1)
    gains = np.diff(-np.abs(slopes - 0.7), prepend=-0.7)
    expected = np.where(np.arange(n) >= good, gains[orders].mean(), gains[~orders].mean())
    assert within_errors(found.values, expected, found.stderr + 1e-4) and not found.capped


def test_a_rare_row_is_not_missed(sampling):
    """Only one row of thousands ever changes, and only the first seller can put it right."""
    model = nn.Linear(1, 2).requires_grad_(False)
    model.load_state_dict({"weight": torch.zeros(2, 1), "bias": torch.tensor([1.0, 0])})
    x, y = torch.zeros(20_000, 1), torch.zeros(20_000)
    x[123], y[123] = 1, 1
    updates = [{"weight": torch.tensor([[0.0], [100.0 * (seller == 0)]])} for seller in range(8)]
    assert value_sellers(model, updates, [1] * 8, x, y).shares[0] > 0.99


def test_the_seed_decides_the_result():
    arguments = federation(20)
    first, again, other = (value_sellers(*arguments, seed=seed, tolerance=0.02).values for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


def test_rounding_errors_do_not_move_the_result():
    model, updates, weights, x, y = federation(20, "log_loss")
    single = value_sellers(model, updates, weights, x, y, metric="log_loss")
    double = value_sellers(model.double(), updates, weights, x, y, metric="log_loss")
    assert single.values == pytest.approx(double.values, abs=1e-6)


@pytest.mark.parametrize("method", ["afs", "tmc"])
def test_a_cap_on_work_is_kept_and_reported(method):
    found = value_sellers(*federation(20), tolerance=1e-5, max_evaluations=400, method=method)
    assert found.capped and found.evaluations <= 400 and found.stderr.all()


def test_a_tolerance_too_tight_to_sample_is_enumerated(sampling):
    assert value_sellers(*federation(9), tolerance=1e-7).exact


def test_truncated_monte_carlo_approaches_the_exact_values():
    arguments = federation(6, rows=200)
    found, exact = value_sellers(*arguments, method="tmc", tolerance=0.02), value_sellers(*arguments)
    assert np.abs(found.shares - exact.shares).max() < 0.03 and not found.exact


def test_truncation_skips_those_who_come_after_the_full_score():
    model, updates, _, x, y = federation(2, rows=200)
    found = value_sellers(model, updates[:1] * 10, [1] * 10, x, y, method="tmc", tolerance=0.1)
    assert found.evaluations == 2 + 10


@pytest.mark.parametrize("n", [7, 8])
def test_a_slice_draws_each_pair_once(n):
    strata = design.strata(n, np.random.default_rng(0))
    drawn = np.concatenate([stratum.draw(range(3, 4), range(stratum.pairs))[0] for stratum in strata])
    assert sorted(np.concatenate([drawn, ~drawn]) @ 2 ** np.arange(n)) == list(range(1, 2**n - 1))


def test_the_fitted_games_values_are_exact_with_pairwise_interactions():
    n, rng = 8, np.random.default_rng(0)
    alone, interactions = rng.normal(size=n), np.triu(rng.normal(size=(n, n)), 1)

    def utility(members):
        sizes = np.maximum(members.sum(-1), 1)
        return members @ alone / sizes + (members @ interactions * members).sum(-1) / sizes**2

    strata = design.strata(n, rng)
    counts = design.allocate_draws(strata, 70)
    drawn = np.concatenate([stratum.draw(range(1), range(k)) for stratum, k in zip(strata, counts, strict=True)], 1)
    gaps = (utility(drawn) - utility(~drawn))[..., None] * [1, 0]
    exact = exact_shapley(n, lambda members: utility(np.isin(np.arange(n), members)))
    found = PairRegression(strata, counts, drawn, 1).estimate(gaps)
    assert found.values == pytest.approx(exact - exact.mean(), abs=1e-3)


def test_the_glove_game():
    assert exact_shapley(3, lambda s: float(0 in s and len(s) > 1)) == pytest.approx([2 / 3, 1 / 6, 1 / 6])


def test_hoeffdings_count_is_the_least_that_meets_lemma_1():
    count = hoeffding_permutations(0.5, 0.01, 0.05)
    assert 2 * np.exp(-2 * count * 0.02**2) <= 0.05 < 2 * np.exp(-2 * (count - 1) * 0.02**2)
