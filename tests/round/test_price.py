"""The rows that set the price, and the baseline that a model must beat."""

from dataclasses import replace

import numpy as np
import pytest

from trainer.base.errors import InputError
from trainer.round.transitions import decide, noise_floor, start
from trainer.task.bundle import ValidationBundle
from trainer.workflows.simulation import opened, paid_by


@pytest.mark.parametrize("method", ["aumann-shapley", "afs"])
def test_the_pricing_rows_neither_steer_nor_value_nor_pick_the_best_model(digits, method):
    bundle, y = digits.bundle, digits.bundle.validation.y.copy()
    y[bundle.pricing] = np.roll(y[bundle.pricing], 1)
    state, other = (
        paid_by(opened(each), method) for each in (bundle, replace(bundle, validation=replace(bundle.validation, y=y)))
    )
    updates = digits.updates(state, 4)
    verdict, scrambled = decide(state, updates, 0), decide(other, updates, 0)
    assert verdict.score > 0.5 and scrambled.score < 0.2
    assert scrambled.changed(score=verdict.score, best_score=verdict.best_score) == verdict


def test_the_halves_share_no_row_and_hold_each_class_alike(digits):
    bundle = digits.bundle
    assert sorted([*bundle.steering, *bundle.pricing]) == list(range(len(bundle.validation)))
    counts = [np.bincount(bundle.validation.y[half]) for half in (bundle.steering, bundle.pricing)]
    assert np.abs(counts[0] - counts[1]).max() <= 1


def test_rows_with_times_are_halved_in_long_runs(slopes):
    times = np.random.default_rng(0).permutation(400).astype("datetime64[h]")
    bundle = ValidationBundle.of(slopes.bundle.checkpoint, replace(slopes.bundle.validation, times=times))
    assert (times[bundle.steering].astype(int) // 20 % 2 == 0).all() and len(bundle.steering) == 200


def test_the_baseline_is_the_best_that_the_buyer_could_have_had_alone(digits, slopes):
    scorer = start(digits.bundle).scorer
    assert scorer.baseline_source == "training on the buyer's own rows" and scorer.baseline.value > 0.85
    pricing = digits.bundle.validation.y[digits.bundle.pricing]
    assert scorer.alternatives["a constant"].value == pytest.approx(np.bincount(pricing).max() / len(pricing))

    untrained = replace(slopes.bundle, own_models=(slopes.bundle.checkpoint.trained,))
    rows = untrained.validation
    errors = rows.truth[untrained.pricing] - rows.truth[untrained.steering].mean()
    assert start(untrained).scorer.alternatives["a constant"].value == pytest.approx(np.sqrt(np.mean(errors**2)))
    with_reference = start(replace(untrained, validation=replace(rows, reference=rows.truth + 0.1)))
    assert (with_reference.scorer.baseline_source, with_reference.baseline) == (
        "the reference column",
        pytest.approx(0.1),
    )


def test_the_noise_floor_covers_the_scores_error_and_the_members_room(digits):
    state = digits.state()
    assert noise_floor(state) == pytest.approx(np.sqrt(state.baseline * (1 - state.baseline) / 999) + 2 * 2 / 1000)


def test_too_few_rows_to_halve_are_refused(slopes):
    with pytest.raises(InputError, match="under 4 rows"):
        ValidationBundle.of(slopes.bundle.checkpoint, slopes.bundle.validation.take(slice(3)))
