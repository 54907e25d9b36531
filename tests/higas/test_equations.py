"""The paper's tables, and a small case worked out on paper in fractions."""

import numpy as np
import pytest
from pytest import approx

from trainer.higas import rewards, scores
from trainer.higas.records import Accuracy, Measures, SelfReportedScores
from trainer.higas.settings import HigasSettings

SETTINGS = HigasSettings(data_part=0.4, forecast_price=1)


def figures(rows, correlation, alone, together):
    alone, together = (Accuracy(accuracy=each, wape=1 - each, r2=0) for each in (alone, together))
    return SelfReportedScores(rows=rows, correlation=correlation, alone=alone, together=together)


def test_tables_2_and_3_follow_from_their_inputs():
    # Each quality is a correlation times a quantity, and with two companies each contributes the other's increment.
    a = figures(530, 0.0459 * 9934 / 530, 0.7, 0.7 + 0.1112)
    b = figures(9404, 0.8443 * 9934 / 9404, 0.8, 0.8 + 0.0251)
    found = rewards.of_companies(SETTINGS, {0: a, 1: b}, [0, 1], {}, 2).values()
    assert [each.quality for each in found] == approx([0.0459, 0.8443])
    assert [each.contribution for each in found] == approx([0.0251, 0.1112])
    assert [round(each.data / 0.4, 4) for each in found] == [0.0516, 0.9484]
    assert [round(each.paper / 0.6, 3) for each in found] == [0.184, 0.816]


def test_eq_3_is_the_size_of_pearsons_correlation_less_chance():
    # Deviations (-2, -1, 0, 1, 2) and (2, 0, 1, -1, -2): r = -9/10, and 1 - (19/100)(4/3) = 56/75.
    temperature, usage = np.array([[1], [2], [3], [4], [5]]), np.array([5, 3, 4, 2, 1])
    assert scores.correlation(temperature, usage) == approx((56 / 75) ** 0.5)
    assert scores.correlation(np.hstack([temperature, 2 * temperature]), usage) == approx((56 / 75) ** 0.5)
    # A column at right angles to the first has the product 1 and the square 4: it explains 1/40 more, and costs more.
    both = np.hstack([temperature, [[1], [-1], [0], [-1], [1]]])
    assert scores.correlation(both, usage) == approx((1 - (19 / 100 - 1 / 40) * 4 / 2) ** 0.5)


def test_columns_that_say_nothing_have_no_correlation():
    rng = np.random.default_rng(0)
    assert scores.correlation(rng.normal(size=(60, 30)), rng.normal(size=60)) < 0.4  # 0.7 as it is usually taken
    assert scores.correlation(rng.normal(size=(3, 5)), rng.normal(size=3)) == 0
    assert scores.correlation(np.ones((9, 1)), np.arange(9)) == scores.correlation(np.eye(9, 2), np.ones(9)) == 0


def test_eq_7_to_11():
    usage, local, joint = np.array([10.0, 0, 30, 0]), np.array([30.0, 0, 10, 5]), np.array([15.0, 0, 30, 0])
    assert scores.smape(local, usage) == approx((1 / 2 + 0 + 1 / 2 + 1) / 4)  # and 0/0 is 0
    assert 2 * scores.smape(joint[::2], usage[::2]) == approx((5 / 12.5 + 0) / 2)  # Eq. 7
    alone, together = scores.accuracy(local, usage), scores.accuracy(joint, usage)
    assert (alone.accuracy, together.accuracy) == approx((1 / 2, 19 / 20))
    assert (alone.wape, together.wape, together.r2) == approx((45 / 40, 5 / 40, 1 - 25 / 600))
    assert SelfReportedScores(rows=4, correlation=1, alone=alone, together=together).increment == approx(9 / 20)


def test_eq_4_5_and_12_to_16_for_companies():
    companies = {0: figures(100, 0.9, 0.5, 0.8), 1: figures(300, 0.5, 0.7, 0.8), 2: figures(600, 0.6, 0.6, 0.8)}
    found = rewards.of_companies(SETTINGS, companies, [0, 1, 2], {0: 0.01, 2: 0.03}, 2).values()
    assert [each.quality for each in found] == approx([9 / 100, 15 / 100, 36 / 100])
    assert [each.contribution for each in found] == approx([3 / 20, 5 / 20, 4 / 20])
    assert [1000 * each.data for each in found] == approx([60, 100, 240])  # R_data is 400
    assert [1000 * each.paper for each in found] == approx([150, 250, 200])  # R_model is 600
    assert [1000 * each.shapley for each in found] == approx([150, 0, 450])
    assert rewards.to_points(dict(enumerate(found)), "paper", 1000) == {0: 210, 1: 350, 2: 440}
    assert rewards.to_points(dict(enumerate(found)), "shapley", 1000) == {0: 210, 1: 100, 2: 690}


def test_eq_6_and_12_to_16_for_stations():
    stations = {0: figures(50, 0.6, 0.8, 0.9), 1: figures(9, 0.9, 0.1, 0.9), 2: figures(99, 0.2, 0.7, 0.9)}
    measures = Measures(company=figures(99, 1, 0.6, 0.9), stations=stations, values={0: 0.02, 2: -0.01}, notes={})
    found = rewards.of_stations(SETTINGS, measures)
    assert [each.quality for each in found.values()] == [0.6, 0.2]
    assert [each.contribution for each in found.values()] == approx([5 / 20, 4 / 20])
    assert rewards.to_points(found, "paper", 900) == {0: 270 + 300, 2: 90 + 240}
    assert rewards.to_points(found, "shapley", 900) == {0: 270 + 540, 2: 90}


@pytest.mark.parametrize(("correlation", "used"), [(0.9, [0, 1, 2]), (0.01, [0, 1, 2]), (0.9, [0, 1])])
def test_a_company_that_reports_a_great_loss_cancels_nobodys_contribution(correlation, used):
    companies = {0: figures(9, 0.9, 0.7, 0.8), 1: figures(9, 0.9, 0.7, 0.8), 2: figures(9, correlation, 1, 0)}
    found = rewards.of_companies(SETTINGS, companies, used, {}, 2)
    assert min(found[0].paper, found[1].paper) >= 0.6 / 4 - 1e-9
    assert found[2].counted == (correlation == 0.9 and 2 in used) == bool(found[2].share("paper"))


def test_a_pool_that_nobody_earned_is_not_given_out():
    losers = dict.fromkeys(range(3), figures(9, 0.9, 0.8, 0.7))
    assert sum(rewards.to_points(rewards.of_companies(SETTINGS, losers, [0, 1, 2], {}, 2), "paper", 100).values()) == 40
    assert rewards.to_points(rewards.of_companies(SETTINGS, losers, [], {}, 2), "paper", 100) == {}


def test_a_task_that_ends_in_its_first_round_still_pays_r_model():
    unmeasured = dict.fromkeys(range(2), figures(9, 0.9, 0.8, 0.8))
    found = rewards.of_companies(SETTINGS, unmeasured, [0, 1], {0: 0.1, 1: 0.2}, 1)
    assert rewards.to_points(found, "paper", 100) == {0: 40, 1: 60}
