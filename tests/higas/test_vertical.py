import itertools

import numpy as np
import pytest
from pytest import approx

from tests.higas.federation import at_random, rewritten
from tests.higas.local import Plain, Sealed, fit, fitting_of, forecasts
from trainer.base.errors import InputError
from trainer.data.source import Source
from trainer.higas import scores
from trainer.higas.rewards import of_stations
from trainer.higas.settings import HigasSettings
from trainer.higas.station_data import DEFAULT_BLUR, StationData
from trainer.higas.vertical import UNPROVEN, shared_rows

SETTINGS = HigasSettings(forecast_price=1)
SPLIT = "2024-01-30"


def company(source):
    return fitting_of(source, "gas", ["temperature", "gas"], SPLIT)


@pytest.fixture(scope="module")
def own(simulated):
    return company(simulated[0].source)


@pytest.fixture(scope="module")
def stations(simulated):
    return [station.source for station in simulated[0].stations]


@pytest.fixture(scope="module")
def heat(shared_data):
    """The company has the weather and the hour, and is tested on the last winter."""
    company, *stations = (Source(path=path) for path in sorted((shared_data / "heat/vertical").iterdir()))
    return *fitting_of(company, "total_heat_kwh", ["t_amb"], "2023-11-01"), stations


def test_real_stations_lift_r2_from_78_to_84_and_encryption_changes_no_forecast(heat):
    history, fitting, stations = heat
    (plain, plain_blend, _), (sealed, blend, measures) = (fit(fitting, stations, kind) for kind in (Plain, Sealed))
    assert measures.company.alone.r2 == approx(0.78, abs=0.005) and measures.company.together.r2 >= 0.84
    expected = forecasts(history, fitting, plain_blend, [signal.values for signal in plain.values()])
    found = forecasts(history, fitting, blend, [signal.values for signal in sealed.values()])
    assert np.abs(found - expected).max() < 1e-3 * history.usage.mean()


def test_a_real_station_that_reports_its_strategy_scores_well_above_one_that_reports_at_random(heat, tmp_path):
    _, fitting, stations = heat
    *_, measures = fit(fitting, [stations[2], rewritten(stations[2], tmp_path / "random.csv", at_random)])
    true, random = measures.stations.values()
    assert true.correlation > random.correlation and measures.notes == {1: UNPROVEN}
    assert true.alone.r2 - measures.company.alone.r2 > 10 * abs(random.alone.r2 - measures.company.alone.r2)
    (reward,) = of_stations(SETTINGS, measures).values()
    assert reward.contribution > 0 and reward.share("paper") == reward.share("shapley") == 1


def test_the_quality_is_the_multiple_correlation_of_the_stations_columns(own, stations):
    (history, fitting), station = own, Plain(StationData(stations[0], "1h", 1))
    quality = fitting.consult(station).correlation
    assert quality == approx(scores.correlation(station.rows(history.due[history.past]), history.usage[history.past]))


def test_shapley_values_are_those_of_fitting_each_coalition_anew(own, stations, tmp_path):
    gappy = rewritten(stations[1], tmp_path / "gappy.csv", lambda rows: rows[np.arange(len(rows)) % 5 > 0])
    _, fitting = own
    signals, _, measures = fit(fitting, [stations[0], stations[1], gappy])

    def utility(places):
        return -fitting.conclude({place: signals[place] for place in places})[1].company.together.wape

    orders = list(itertools.permutations(range(3)))
    for place in range(3):
        gains = [utility(order[: order.index(place) + 1]) - utility(order[: order.index(place)]) for order in orders]
        assert measures.values[place] == approx(np.mean(gains))


def test_without_a_station_the_model_is_the_one_fitted_without_it(own, stations):
    history, fitting = own
    signals, blend, _ = fit(fitting, stations[:2])
    silent = np.full(len(history.due), np.nan)
    for kept, given in (([1], [silent, signals[1].values]), ([], [silent, silent])):
        smaller, _ = fitting.conclude({place: signals[place] for place in kept})
        expected = forecasts(history, fitting, smaller, [signals[place].values for place in kept])
        assert forecasts(history, fitting, blend, given) == approx(expected)


def test_shuffled_and_repeated_rows_change_nothing(own, simulated, stations, tmp_path):
    def jumbled(rows):
        return np.random.default_rng(0).permutation(np.vstack([rows, rows[::3]]))

    _, fitting = company(rewritten(simulated[0].source, tmp_path / "company.csv", jumbled))
    *_, found = fit(fitting, [rewritten(stations[0], tmp_path / "station.csv", jumbled)])
    *_, expected = fit(own[1], stations[:1])
    assert found.values == approx(expected.values) and found.stations[0].rows == expected.stations[0].rows


def test_missing_cells_and_partly_overlapping_stations_still_help(own, stations, tmp_path):
    def holed(rows):
        rows[:, 1:][np.random.default_rng(0).random(rows[:, 1:].shape) < 0.05] = ""
        rows[7, 0] = ""
        return np.vstack([rows[:1000], rows[-600:]])

    early, late = (
        rewritten(stations[0], tmp_path / "a.csv", holed),
        rewritten(stations[1], tmp_path / "b.csv", lambda rows: rows[1500:]),
    )
    *_, measures = fit(own[1], [early, late])
    assert [station.rows for station in measures.stations.values()] == [approx(1000, abs=3), 659]
    assert min(measures.values.values()) > 0.002 and measures.company.gains


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: [[row[0].replace("202", "201", 1), *row[1:]] for row in rows], "do not overlap"),
        (lambda rows: rows[:2000], "2,000 to train on and 0 to test"),
        (lambda rows: rows[2130:], "29 to train on"),
    ],
)
def test_too_little_overlap_is_refused(own, stations, tmp_path, change, words):
    with pytest.raises(InputError, match=words):
        shared_rows(own[0], Plain(StationData(rewritten(stations[0], tmp_path / "station.csv", change), "1h", 1)))


def test_no_forecast_depends_on_anything_from_its_own_time_on(own, simulated, stations, tmp_path):
    def altered(rows):
        rows[rows[:, 0] >= "2024-02-10", 1:] = "7"
        return rows

    def run(history, fitting, station):
        signal = fitting.consult(Plain(StationData(station, "1h", 1)))
        return forecasts(history, fitting, fitting.conclude({0: signal})[0], [signal.values])

    changed = company(rewritten(simulated[0].source, tmp_path / "company.csv", altered))
    same = np.isclose(run(*own, stations[0]), run(*changed, rewritten(stations[0], tmp_path / "station.csv", altered)))
    assert np.array_equal(same, own[0].due <= np.datetime64("2024-02-10"))


def test_a_station_off_the_hour_gives_its_last_row_from_an_hour_before(tmp_path):
    (tmp_path / "a.csv").write_text("when,level\n2024-01-01 00:10,1\n2024-01-01 01:10,2\n2024-01-01 01:10,4\n")
    station_data = StationData(Source(path=tmp_path / "a.csv"), "1h", 1)
    due = np.datetime64("2024-01-01T01:00:00") + np.arange(4) * 3600
    assert station_data.covers(due).tolist() == [False, True, True, False]
    assert station_data.raw(due[1:3]).tolist() == [[1, 1, 1], [3, 1, 3]]


@pytest.mark.parametrize(("factor", "words"), [(1.05, "do not fit"), (3, "impossible")])
def test_a_station_that_overstates_its_correlations_is_found_out(own, stations, factor, words):
    class Boaster(Plain):
        def products(self, due, probes):
            return factor * super().products(due, probes)

    with pytest.raises(InputError, match=words):
        own[1].consult(Boaster(StationData(stations[0], "1h", 1)))


def test_a_station_that_turns_wild_in_the_test_period_is_left_out(own, stations):
    history, fitting = own
    signals, _, honest = fit(fitting, stations[:2])
    signals[1].values[history.test] = np.random.default_rng(0).normal(0, 500, history.test.sum())
    _, measures = fitting.conclude(signals)
    assert measures.notes == {1: UNPROVEN} and measures.company.together == honest.stations[0].alone


@pytest.mark.parametrize(("blur", "least", "most"), [(0, 0, 0.15), (DEFAULT_BLUR, 0.4, 0.5)])
def test_by_default_a_partial_prediction_does_not_trace_a_telling_column(tmp_path, blur, least, most):
    rng, times = np.random.default_rng(0), np.datetime64("2024-01-01T00") + np.arange(3000)
    valve, weather = rng.normal(size=(2, len(times)))
    files = {"company": {"weather": weather, "gas": 10 + np.roll(valve, 1)}, "station": {"valve": valve}}
    for name, columns in files.items():
        lines = (",".join(map(str, row)) for row in zip(times.astype("M8[s]"), *columns.values(), strict=True))
        (tmp_path / f"{name}.csv").write_text("\n".join([",".join(["time", *columns]), *lines]))
    history, fitting = fitting_of(Source(path=tmp_path / "company.csv"), "gas", ["weather"], "2024-04-01")
    station = StationData(Source(path=tmp_path / "station.csv"), "1h", 1)
    true = station.raw(history.due)[:, 0]
    station.blur(blur, b"secret", np.datetime64("2024-04-01"))
    partial = fitting.consult(Plain(station)).values
    assert least <= np.sqrt(1 - np.corrcoef(partial, true)[0, 1] ** 2) < most  # the error of the best guess from it


def test_blur_bounds_what_can_be_learnt_of_a_column_and_stays_as_the_file_grows(own, stations, tmp_path):
    due, shorter = own[0].due[:2000], rewritten(stations[0], tmp_path / "a.csv", lambda rows: rows[:-100])
    true, blurred, earlier, other = (
        StationData(source, "1h", 1) for source in (stations[0], stations[0], shorter, shorter)
    )
    for station_data, secret in ((blurred, b"a"), (earlier, b"a"), (other, b"b")):
        station_data.blur(0.5, secret, np.datetime64(SPLIT))
    assert np.array_equal(blurred.raw(due), earlier.raw(due)) and not (other.raw(due) == earlier.raw(due)).any()
    assert (blurred.raw(due) - true.raw(due)).std(0) / true.raw(due).std(0) == approx(0.5, abs=0.03)
    assert blurred.inputs != true.inputs
