"""From a table's rows to tensors."""

import random
from datetime import datetime, timedelta

import numpy as np
import pytest

from trainer.base.errors import InputError
from trainer.data import Examples, fit, load
from trainer.data.loading import prepare
from trainer.data.settings import DataSettings
from trainer.data.source import Source

FORECAST = {"target": "v", "numbers": ["v"], "time": ["t"], "step": "1h", "horizon": 1, "scaling": "none"}


def hourly(values):
    """A value for each hour that has a row."""
    return "t,v\n" + "".join(f"{datetime(2021, 1, 1) + timedelta(hours=hour)},{v}\n" for hour, v in values.items())


@pytest.fixture
def fitted(save):
    def run(content, **settings):
        path = save(content, "validation.csv")
        return fit(DataSettings.parse({"validation": path} | settings, "test"), path.parent)

    return run


def test_columns_and_labels_match_in_any_order_and_case(fitted, save):
    settings = {"target": "y", "numbers": ["a"], "categories": {"c": []}}
    recipe, statistics, examples = fitted("a,c,y\n1,red,no\n3,blue,yes\n", **settings)
    assert (recipe.classes, recipe.categories) == (("no", "yes"), {"c": ("blue", "red")})
    assert examples.x.tolist() == [[-1, 0, 1], [1, 1, 0]]
    seller = load(
        Source(path=save("Y;extra;C;A\nYES;5;RED;4\nmaybe;x;red;1\n;7;red;1\nno;8;pink;\n")), recipe, statistics
    )
    assert (seller.x.tolist(), seller.y.tolist()) == ([[2, 0, 1], [0, 0, 0]], [1, 0])
    assert seller.dropped == {"the target is missing": 1, "the class is not one of the task's": 1}


def test_numbered_classes_keep_their_order_and_match_as_floats(fitted, save):
    recipe, statistics, _ = fitted("a,y\n1,10\n2,2\n", target="y", numbers=["a"])
    assert recipe.classes == ("2", "10")
    assert load(Source(path=save("a,y\n1,10.0\n")), recipe, statistics).y.tolist() == [1]


@pytest.mark.parametrize(
    ("impute", "expected"), [("mean", [1, 2, 9, 4, 4]), ("median", [1, 2, 9, 2, 2]), ("drop", [1, 2, 9])]
)
def test_markers_ranges_and_imputation(fitted, impute, expected):
    settings = {"numbers": ["a"], "missing": [-200], "ranges": {"A": {"max": 100}}, "impute": impute, "scaling": "none"}
    _, _, examples = fitted("a,y\n1,.1\n2,.2\n9,.3\n-200,.4\n500,.5\n", target="y", **settings)
    assert examples.x[:, 0].tolist() == expected


def test_a_range_for_a_column_that_is_not_used_is_refused(fitted):
    with pytest.raises(InputError, match="agee"):
        fitted("age,y\n1,.1\n2,.2\n", target="y", numbers=["age"], ranges={"agee": {"max": 100}})


def test_lags_go_by_time_whatever_the_gaps_and_the_order(fitted):
    values = {5: 50, 0: 0, 1: 10, 2: 20, 4: 40, 6: 60}
    _, _, examples = fitted(hourly(values), **FORECAST, lags={"v": [1]}, impute="drop")
    assert (examples.x.tolist(), examples.truth.tolist()) == ([[50, 40], [10, 0]], [60, 20])


def test_last_fills_from_the_past_and_never_fills_the_target(fitted):
    _, _, examples = fitted(hourly({0: 1, 1: 2, 2: "", 3: 4, 4: 5}), **FORECAST, lags={"v": [1]}, impute="last")
    assert (examples.x[1:].tolist(), examples.truth.tolist()) == ([[2, 2], [4, 2]], [2, 4, 5])


@pytest.mark.parametrize("impute", ["mean", "median", "last", "drop"])
def test_no_input_depends_on_the_future(fitted, save, impute):
    draw = random.Random(0)
    values = {hour: draw.choice(["", 1, 2, 3, 5, 8]) for hour in draw.sample(range(200), 170)}
    settings = FORECAST | {"lags": {"v": [1, 5]}, "impute": impute, "calendar": ["hour"], "scaling": "buyer"}
    recipe, statistics, _ = fitted(hourly(values), **settings)

    def past(values):
        examples = prepare(Source(path=save(hourly(values))), recipe, statistics, labelled=False).examples
        return examples.x[examples.times <= np.datetime64("2021-01-05")]

    assert len(past(values)) > 20
    np.testing.assert_array_equal(past(values), past({hour: v if hour <= 96 else 99 for hour, v in values.items()}))


def test_series_do_not_mix_and_months_are_calendar_months(fitted):
    content = "t,s,v\n2021-01-31,a,1\n2021-02-28,a,2\n2021-01-31,b,\n2021-02-28,b,20\n2021-03-31,b,30\n"
    settings = FORECAST | {"step": "1mo", "impute": "last", "predicts": "number"}
    _, _, examples = fitted(content, **settings, series="s")
    assert (examples.x[:, 0].tolist(), examples.truth.tolist()) == ([1, 10.5, 20], [2, 20, 30])
    with pytest.raises(InputError, match=r"2 rows repeat.*--where"):
        fitted(content, **settings)


def test_a_repeated_hour_is_dropped(fitted):
    _, _, examples = fitted(hourly({n: n for n in range(30)}) + "2021-01-01 02:00:00,99\n", **FORECAST)
    assert examples.dropped["an earlier row has its time"] == 1
    assert 99 not in examples.truth


def test_sellers_targets_end_where_validation_starts(fitted, save):
    content = hourly({n: n for n in range(48)})
    recipe, statistics, validation = fitted(content, **FORECAST, lags={"v": [1]}, since="2021-01-02")
    assert validation.x[0].tolist() == [24, 23]
    assert load(Source(path=save(content)), recipe, statistics).truth.max() == 23
    with pytest.raises(InputError, match="every row"):
        load(Source(path=save(content), since="2021-01-02"), recipe, statistics)


def test_an_output_of_zero_is_the_reference(fitted):
    recipe, _, examples = fitted(hourly({0: 1, 1: 3, 2: 9, 3: 7}), **FORECAST | {"scaling": "buyer"}, reference="v")
    assert examples.offset.tolist() == examples.reference.tolist() == [1, 3, 9]
    np.testing.assert_allclose(examples.y * examples.scale + examples.offset, [3, 9, 7], rtol=1e-6)
    assert Examples.from_tensors(examples.tensors(), recipe).truth.tolist() == [3, 9, 7]


@pytest.mark.parametrize(("scaling", "alike"), [("site", True), ("buyer", False)])
def test_sites_of_other_sizes_look_alike_if_each_scales_its_own(fitted, save, scaling, alike):
    recipe, statistics, small = fitted("a,y\n1,1.5\n2,2.5\n4,3.5\n", target="y", numbers=["a"], scaling=scaling)
    large = load(Source(path=save("a,y\n100,150\n200,250\n400,350\n")), recipe, statistics)
    assert np.allclose(small.x, large.x) == np.allclose(small.y, large.y) == alike


def test_calendar(fitted):
    _, _, examples = fitted("t,y\n2021-01-04 06:00,.5\n", target="y", time=["t"], calendar=["hour", "weekday", "month"])
    np.testing.assert_allclose(examples.x, [[1, 0, 0, 1, 0, 1]], atol=1e-6)


def test_a_fill_value_does_not_wreck_the_statistics(fitted):
    _, statistics, _ = fitted("a,y\n1,.1\n3,.2\n9.97e36,.3\n", target="y", numbers=["a"])
    assert statistics.means == (2,)


def test_beijing(shared_data):
    settings = {
        **{"validation": "Wanshouxigong.csv.gz", "since": "2016-03-01", "time": ["year", "month", "day", "hour"]},
        **{"target": "pm2.5", "reference": "PM2.5", "step": "1h", "horizon": 1, "numbers": ["TEMP"], "impute": "last"},
    }
    recipe, statistics, rows = fit(DataSettings.parse(settings, "test"), shared_data / "air_beijing")
    assert np.sqrt(np.mean((rows.truth - rows.reference) ** 2)) == pytest.approx(22.36, abs=0.01)
    seller = load(Source(path=shared_data / "air_beijing/Dongsi.csv.gz"), recipe, statistics)
    assert seller.times.max() == np.datetime64("2016-02-29T22:00")
    assert np.isfinite(seller.x).all()
