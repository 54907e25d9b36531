"""Live forecasts, for which a company buys its stations' partial predictions."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from filelock import FileLock

from marketplace.client.session import Session
from marketplace.higas.company.station_client import StationClient
from marketplace.higas.company.store import CompanyStore, TaskOutcome
from marketplace.higas.connection import Endpoint
from marketplace.higas.messages import BOUGHT, FOR_SALE
from marketplace.higas.station_link import StationLink
from trainer.base.errors import InputError
from trainer.data import loading
from trainer.data.source import Source
from trainer.higas.history import due_times, in_order, in_units, take
from trainer.higas.rule import settings_of
from trainer.task.checkpoint import read_header
from trainer.workflows.predict import load_predictor


class LiveForecaster:
    """Forecasts with a company's saved models, paying its stations by voucher."""

    def __init__(
        self, session: Session, number: int, moved: Mapping[str, Endpoint] | None = None, prepay: int = 100
    ) -> None:
        """`moved` gives new endpoints of stations. A channel is funded for `prepay` forecasts at a time."""
        self._session, self._task, self._prepay = session, session.market.task(number), prepay
        self._store = CompanyStore(session, number)
        if (outcome := self._store.outcome()) is None:
            raise InputError(f"this account has no model of task {number} here; run `fedmarket higas company` first")
        self.outcome: TaskOutcome = outcome
        self._endpoints = {station: Endpoint.parse(text) for station, text in outcome.stations.items()}
        if strangers := sorted((moved or {}).keys() - self._endpoints.keys()):
            raise InputError(f"{strangers[0]} is not one of this company's stations in the task; correct --station")
        self._endpoints |= moved or {}
        settings = settings_of(read_header(self._store.model.read_bytes()).spec)
        assert settings is not None
        self._price = session.market.token(self._task).units(settings.forecast_price, "forecast_price")

    def forecast(self, source: Source, rows: int) -> dict[str, Any]:
        """Forecast from each of the file's last `rows` rows, doing without any station that does not answer."""
        saved, outcome = load_predictor(self._store.model), self.outcome
        prepared = loading.prepare(source, saved.recipe, saved.statistics, labelled=False)
        examples = take(in_order(source, prepared.examples), slice(-rows, None))
        due, horizontal = due_times(examples, saved.recipe), in_units(saved.model, examples)
        own, columns = outcome.own.apply(saved.recipe, examples, horizontal)
        used = [list(outcome.stations)[place] for place in sorted(outcome.measures.values)]
        signals = np.full((len(used), len(due)), np.nan)
        with FileLock(self._store.folder / "forecast.lock"), ThreadPoolExecutor(len(used) or 1) as threads:
            self._session.catch_up()
            purchases = list(threads.map(lambda station, row: self._purchase(station, due, row), used, signals))
        forecasts = np.clip(outcome.blend.forecast(own, columns, signals.T), *examples.bounds)
        return {
            "task": self._task.id,
            "token": self._session.market.token(self._task)._asdict(),
            "paid": sum(purchase["paid"] for purchase in purchases),
            "fallback": bool(np.isnan(signals).any()),
            "stations": purchases,
            "forecasts": [
                {"time": str(time), "forecast": forecast, "without": np.array(used)[np.isnan(given)].tolist()}
                for time, forecast, given in zip(due, forecasts.tolist(), signals.T, strict=True)
            ],
        }

    def _purchase(self, station: str, due: np.ndarray, signal: np.ndarray) -> dict[str, Any]:
        """Buy a station's partial predictions into `signal`, one at a time, so that at most one is paid in advance."""
        session, paid, problem = self._session, 0, None
        link = StationLink(session.market, self._task.id, self._task.terms.token, session.address, station)
        channel = link.channel(turn := link.open_turn())
        try:
            with StationClient(link, session.account, self._endpoints[station], self._store.secrets) as client:
                (offers, held), balance = client.offers(due, turn), channel.balance()
                if held and held != channel.sign(session.account, held.total):
                    raise InputError("it shows a voucher that this company never signed")
                start, count = max(held.total if held else 0, balance.paid), int((offers == FOR_SALE).sum())
                if start + count * self._price > balance.deposited:
                    session.send(channel.funding(start + max(count, self._prepay) * self._price))
                    session.catch_up()
                for row in np.flatnonzero((offers == FOR_SALE) | (offers == BOUGHT)):
                    fresh = offers[row] == FOR_SALE
                    voucher = channel.sign(session.account, start + paid + self._price) if fresh else None
                    signal[row] = client.buy(due[row], turn, voucher)
                    paid += self._price if fresh else 0
        except InputError as error:
            problem = str(error)
        if lacking := int(np.isnan(signal).sum()):
            problem = problem or "it has no row for that time"
        return {"address": station, "answered": len(due) - lacking, "paid": paid, "problem": problem}
