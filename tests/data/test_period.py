from datetime import datetime

import pytest

from trainer.data.settings import DataSettings

FORECAST = {"validation": "v.csv", "target": "y", "numbers": ["y"], "time": ["t"], "step": "1h", "horizon": 1}


@pytest.mark.parametrize(
    ("period", "end"),
    [
        ({}, datetime(2016, 3, 1)),
        ({"train_since": "2014-01-01"}, datetime(2016, 3, 1)),
        ({"train_until": "2015-01-01"}, datetime(2015, 1, 1)),
        ({"train_since": "2017-01-01"}, None),
    ],
)
def test_a_forecast_is_not_trained_on_the_scored_period_by_accident(period, end):
    assert DataSettings.parse(FORECAST | {"since": "2016-03-01"} | period, "test").recipe().train_until == end
