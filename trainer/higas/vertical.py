"""A company's side of the vertical level: it consults each station, screens them, and measures what each adds."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from trainer.base.errors import InputError
from trainer.base.metrics import absolute_error
from trainer.higas import scores
from trainer.higas.history import History
from trainer.higas.records import Accuracy, Measures, SelfReportedScores
from trainer.higas.vertical_model import RIDGE, CompanyCorrection, StationBlend
from trainer.valuation.shapley import all_coalitions, shapley_of_table

FEWEST_ROWS = 50  # to train on; with fewer, correlations would tell too much of single rows
FEWEST_TEST_ROWS = 10
TEST_BLOCKS = 20  # the test period is cut into this many blocks, whose mean errors count as independent
MIN_STANDARD_ERRORS = 3  # by which a station's gain must exceed zero
SLACK = 2e-3  # how far a station's two answers may disagree, through fixed-point rounding
UNPROVEN = "on the test rows, its signal cannot be told from chance"


class StationQueries(Protocol):
    """What a company can ask a station. `due` holds the times that are forecast.

    The station's columns are those of its secret basis, which it fits to the times given to `products`.
    """

    def covers(self, due: np.ndarray) -> np.ndarray:
        """Whether the station has a row for each time."""

    def products(self, due: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Each probe's correlation with each column."""

    def partials(self, due: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The station's columns times `coefficients`, for each time."""


class Signal(NamedTuple):
    """One station's partial predictions, with its number of training rows and its correlation with the usage."""

    rows: int
    correlation: float
    values: np.ndarray  # one for each row of the company's history, or NaN


def shared_rows(history: History, station: StationQueries) -> np.ndarray:
    """A mask of the company's rows that the station covers. Raise an error if too few are left to train or test."""
    shared = station.covers(history.due)
    past, test = (shared & history.past).sum(), (shared & history.test).sum()
    if not shared.any():
        raise InputError(
            f"its rows do not overlap the company's, which run from {history.due[0]} to {history.due[-1]}; "
            "check both files' dates and time zones"
        )
    if past < FEWEST_ROWS or test < FEWEST_TEST_ROWS:
        raise InputError(
            f"its rows overlap the company's in {past:,} to train on and {test:,} to test, and {FEWEST_ROWS} and "
            f"{FEWEST_TEST_ROWS} are needed; add rows, or leave the station out"
        )
    return shared


class VerticalFit:
    """Fits a company's vertical model on top of `horizontal`, the joint model's forecast for each row."""

    def __init__(self, history: History, horizontal: np.ndarray) -> None:
        self._history, self.own = history, CompanyCorrection.fit(history, horizontal)
        self._forecast, self._columns = self.own.apply(history.recipe, history.examples, horizontal)

    def consult(self, station: StationQueries) -> Signal:
        """Get the mix of the station's columns that best corrects the company's own forecast.

        Raise an error if the station's two answers contradict each other.
        """
        history, shared = self._history, shared_rows(self._history, station)
        past = shared & history.past
        rows, probes = int(past.sum()), np.array([_unit(each[past]) for each in (self._forecast, history.usage)])
        with_own, with_usage = products = station.products(history.due[past], probes)
        if np.linalg.norm(products, axis=1).max() > 1 + SLACK:
            raise InputError("it returned correlations over 1, which is impossible")
        gram = np.eye(len(with_own)) * (1 + RIDGE + SLACK) - np.outer(with_own, with_own)
        coefficients = np.linalg.solve(gram, with_usage - with_own * (probes[0] @ probes[1]))
        coefficients /= np.linalg.norm(coefficients) or 1
        values = np.full(len(shared), np.nan)
        values[shared] = station.partials(history.due[shared], coefficients)
        found = np.append(probes @ values[past] / np.sqrt(rows), values[past].std())
        if np.abs(found - np.append(products @ coefficients, np.linalg.norm(coefficients))).max() > SLACK:
            raise InputError("its partial predictions do not fit its correlations")
        return Signal(rows, scores.adjusted(with_usage @ with_usage, rows, len(with_usage)), values)

    def conclude(self, signals: Mapping[int, Signal]) -> tuple[StationBlend, Measures]:
        """Screen the stations on the test rows. Return the blend of those that pass, by place, and all their scores."""
        history, alone = self._history, self._test_forecast([])
        pairs = {place: self._test_forecast([signals[place]]) for place in sorted(signals)}
        proven = {place: signals[place] for place, pair in pairs.items() if self._improves_on(pair, alone)}
        together = self._accuracy(self._test_forecast([*proven.values()]))

        def figures(rows: int, correlation: float, forecast: np.ndarray) -> SelfReportedScores:
            return SelfReportedScores(
                rows=rows, correlation=correlation, alone=self._accuracy(forecast), together=together
            )

        return self._blend([*proven.values()]), Measures(
            company=figures(len(history.train), history.correlation, alone),
            stations={place: figures(*signals[place][:2], pair) for place, pair in pairs.items()},
            values=dict(zip(proven, self._values([*proven.values()]), strict=True)),
            notes=dict.fromkeys(pairs.keys() - proven.keys(), UNPROVEN),
        )

    def _inputs(self, signals: list[Signal], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = np.array([signal.values for signal in signals]).reshape(len(signals), len(rows)).T
        return self._forecast[rows], self._columns[rows], values[rows]

    def _blend(self, signals: list[Signal]) -> StationBlend:
        return StationBlend.fit(self._history.usage[self._history.past], *self._inputs(signals, self._history.past))

    def _test_forecast(self, signals: list[Signal]) -> np.ndarray:
        forecast = self._blend(signals).forecast(*self._inputs(signals, self._history.test))
        return np.clip(forecast, *self._history.examples.bounds)

    def _accuracy(self, forecast: np.ndarray) -> Accuracy:
        return scores.accuracy(forecast, self._history.usage[self._history.test])

    def _improves_on(self, forecast: np.ndarray, rival: np.ndarray) -> bool:
        """Whether `forecast` is significantly better than `rival`, by Clark and West's test for nested models."""
        gains = (forecast - rival) * (self._history.usage[self._history.test] - rival)
        if len(gains := gains[gains != 0]) < 2:
            return False
        stretches = np.array([each.mean() for each in np.array_split(gains, min(TEST_BLOCKS, len(gains)))])
        return bool(stretches.mean() > MIN_STANDARD_ERRORS * stretches.std(ddof=1) / np.sqrt(len(stretches)))

    def _values(self, signals: list[Signal]) -> list[float]:
        """Exact Shapley values, where a coalition of stations is worth the fall in test WAPE that it brings."""
        history, coalitions = self._history, all_coalitions(len(signals))
        usage, errors = history.usage[history.test], np.zeros(len(coalitions))
        for rows, forecasts in self._blend(signals).forecasts(*self._inputs(signals, history.test), coalitions):
            errors += absolute_error(np.clip(forecasts, *history.examples.bounds)[:, None], usage[None, rows]).sum(1)
        return shapley_of_table(-scores.wape(errors, usage)).tolist()


def _unit(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean()
    return centred / (np.linalg.norm(centred) or 1)
