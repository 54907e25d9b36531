import json
from dataclasses import replace

import numpy as np
import pytest
import tomlkit
from click.testing import CliRunner
from pytest import approx

from marketplace.cli import fedmarket
from marketplace.cli.higas_display import verdict as told
from marketplace.protocol.messages import points_on_chain
from marketplace.reports.hierarchy import measured
from tests.higas import federation
from tests.higas.federation import bundle_for, details, federate, rewritten, since, site_of
from trainer.base.errors import InputError
from trainer.higas.participants import find_companies
from trainer.pay.rule import ALL_POINTS
from trainer.round import transitions as rules
from trainer.round.agreement import Objection, objection
from trainer.round.verdict import Step
from trainer.task.spec import RuleChoice, Spec
from trainer.task.update import Update
from trainer.workflows import simulation
from trainer.workflows.draft_higas import forecast_settings


@pytest.fixture(scope="module")
def bundle(simulated, tmp_path_factory):
    return bundle_for(simulated, tmp_path_factory.mktemp("bundle"), rule="paper")


@pytest.fixture(scope="module")
def heat(shared_data, tmp_path_factory):
    """Five real sites. The second has three days of history."""
    members = find_companies(shared_data / "heat/hourly", {})
    sources = [
        since(member.source, "2023-11-28" if place == 1 else "2022-10-01") for place, member in enumerate(members)
    ]
    return bundle_for(
        members, tmp_path_factory.mktemp("heat"), "2023-12-01", ["t_amb", "heat_kwh"], rule="paper"
    ), sources


@pytest.fixture(scope="module")
def honest(heat):
    return federate(*heat)


def test_a_real_site_with_little_history_gains_and_one_that_does_not_is_told_so(heat, honest):
    *_, verdict = honest
    little = details(verdict).figures[1]
    assert little.rows < 72 and little.together.wape < 0.85 * little.alone.wape
    assert told(measured(little)).startswith("gains by joining")
    *_, verdict = federate(*heat, rounds=2)  # later, the joint model helps even the sites with a whole winter
    worst = max(details(verdict).figures.values(), key=lambda figures: figures.together.wape / figures.alone.wape)
    assert worst.rows > 1000 and told(measured(worst)).startswith("does not clearly gain")


def test_a_real_state_with_three_months_of_history_gains(shared_data, tmp_path):
    members = find_companies(shared_data / "gas", {})[:5]
    sources = [since(members[0].source, "2011-12-01"), *(member.source for member in members[1:])]
    *_, verdict = federate(bundle_for(members, tmp_path), sources)
    assert details(verdict).figures[0].rows == 3 and details(verdict).figures[0].gains


def test_removing_bad_rows_raises_a_real_companys_quality_and_reward(heat, tmp_path):
    bundle, sources = heat
    files = federation.with_and_without_bad_rows(sources[0], tmp_path, "2023-12")
    before, after = (federate(bundle, [since(file, "2022-10-01"), *sources[1:]])[2] for file in files)
    assert details(after).figures[0].rows < details(before).figures[0].rows
    assert details(after).figures[0].correlation > 2 * details(before).figures[0].correlation
    cleaned, spoilt = details(after).rewards[0], details(before).rewards[0]
    assert spoilt.counted and cleaned.quality > 1.5 * spoilt.quality  # twice the correlation, on fewer rows
    assert cleaned.share("paper") > 1.1 * spoilt.share("paper")
    assert cleaned.share("shapley") > 1.3 * spoilt.share("shapley")


def test_one_real_company_with_shuffled_labels_earns_nothing_and_the_others_no_less(heat, honest, tmp_path):
    bundle, sources = heat
    cheat = rewritten(sources[0], tmp_path / "cheat.csv", federation.shuffled_labels)
    *_, verdict = federate(bundle, [cheat, *sources[1:]])
    assert 0 not in verdict.points and not verdict.withheld
    assert all(verdict.points[seat] > honest[2].points[seat] for seat in (2, 3, 4))
    assert sum(reward.share("shapley") for reward in details(verdict).rewards.values()) == approx(1)


def test_simulate_plays_a_higas_task(simulated, tmp_path):
    draft = forecast_settings(tmp_path, simulated)
    (task := tmp_path / "task.toml").write_text(tomlkit.dumps(draft | {"higas": {"forecast_price": 1}}))
    files = [f"--seller={member.source.path}" for member in simulated[1:]]
    result = CliRunner().invoke(fedmarket, ["simulate", str(task), *files, "--rounds", "1", "--json"])
    assert sum(seller["share"] for seller in json.loads(result.stdout)["sellers"]) == approx(1)


def test_a_company_trains_alike_whatever_its_size(bundle, simulated, tmp_path):
    def larger(rows):
        rows[:, -1] = rows[:, -1].astype(float) * 350
        return rows

    small, large = (
        site_of(bundle, simulated[2].source),
        site_of(bundle, rewritten(simulated[2].source, tmp_path / "a.csv", larger)),
    )
    assert np.allclose(small.history.train.x, large.history.train.x, atol=1e-5)
    assert np.allclose(small.history.train.y, large.history.train.y, atol=1e-5)
    assert large.forecast(bundle.checkpoint) == approx(350 * small.forecast(bundle.checkpoint), rel=1e-5)


def test_nothing_from_the_test_period_reaches_an_update(bundle, simulated, tmp_path):
    def altered(rows):
        rows[rows[:, 0] >= "2024-01-30", 1:] = "5"
        return rows

    sources = simulated[2].source, rewritten(simulated[2].source, tmp_path / "a.csv", altered)
    first, second = (site_of(bundle, source).update(bundle.checkpoint, 0, 0) for source in sources)
    assert all(change.equal(second.delta[name]) for name, change in first.delta.items())
    assert first.figures["together"] != second.figures["together"]


def test_a_company_that_starts_again_signs_the_same_figures(bundle, simulated):
    steady = site_of(bundle, simulated[2].source)
    figures = [steady.figures(bundle.checkpoint, rounds) for rounds in (0, 1, 2, 1)]
    assert figures[2] == site_of(bundle, simulated[2].source).figures(bundle.checkpoint, 2) != figures[0]
    assert figures[1] == figures[3]


@pytest.fixture(scope="module")
def first_round(bundle, simulated):
    updates = {
        seat: site_of(bundle, member.source).update(bundle.checkpoint, seat, 0) for seat, member in enumerate(simulated)
    }
    state = simulation.opened(bundle)
    return state, updates, rules.decide(state, updates, 0)


def test_figures_travel_inside_the_update_and_it_is_refused_without_them(bundle, first_round):
    update = first_round[1][0]
    assert Update.loads(bundle.spec, update.dumps()).figures == update.figures
    ordinary = bundle.spec.model_copy(update={"rule": RuleChoice(name="aumann-shapley", version=1)})
    for spec, wrong in [
        (bundle.spec, replace(update, figures=None)),
        (bundle.spec, replace(update, samples=9)),
        (ordinary, update),
    ]:
        with pytest.raises(InputError, match="figures"):
            Update.loads(spec, wrong.dumps())


def test_a_member_endorses_no_other_figures_rewards_or_points(first_round):
    state, updates, verdict = first_round
    assert objection(state, updates, verdict, verdict.parse(verdict.encode(), "a verdict")) is None
    lies = [verdict.changed(points=verdict.points | {0: verdict.points[1]})]
    for name in ("figures", "rewards"):
        held = verdict.details[name]
        lies.append(verdict.changed(details=verdict.details | {name: held | {"0": held["1"]}}))
    assert [objection(state, updates, verdict, lie) for lie in lies] == [Objection.AWARD] * 3


def test_a_company_whose_update_is_not_in_the_step_still_has_its_figures_published(first_round):
    state, updates, verdict = first_round
    others = {seat: term for seat, term in verdict.step.updates.items() if seat}
    without = rules.reward(state, updates, verdict.changed(step=Step(updates=others)), 0)
    assert without.details["figures"]["0"] == updates[0].figures


def test_an_unearned_pool_goes_on_chain_as_points_for_nobody(first_round):
    state, updates, verdict = first_round
    assert not verdict.withheld and len(points_on_chain(verdict, 4)) == 12
    verdict = rules.decide(rules.advance(state, updates, verdict), updates, 1)  # no figure shows a gain
    assert verdict.withheld == ALL_POINTS // 2 and points_on_chain(verdict, 4)[12:] == verdict.withheld.to_bytes(3)


@pytest.mark.parametrize(
    ("top", "recipe", "words"),
    [
        ({"metric": "rmse"}, {}, "wape"),
        ({}, {"scaling": "site"}, "scaling"),
        ({}, {"train_until": None}, "train_until"),
        ({}, {"numbers": ["temperature", "wind"]}, "the target among"),
    ],
)
def test_a_task_that_is_no_forecast_by_wape_is_refused(bundle, top, recipe, words):
    with pytest.raises(InputError, match=words):
        Spec.parse(dict(bundle.spec) | top | {"recipe": dict(bundle.spec.recipe) | recipe}, "the task file")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows[:50], "from then on to test"),
        (lambda rows: rows[-50:], "to train on"),
        (lambda rows: [[*row[:2], 0] for row in rows], "no usage"),
    ],
)
def test_a_file_that_cannot_be_trained_on_and_tested_is_refused(bundle, simulated, tmp_path, change, words):
    with pytest.raises(InputError, match=words):
        site_of(bundle, rewritten(simulated[3].source, tmp_path / "a.csv", change))
