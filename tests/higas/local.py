"""A station in the company's own process, with and without encryption."""

import numpy as np

from trainer.data.recipe import Recipe
from trainer.data.table import read_table
from trainer.higas import exchange
from trainer.higas.cipher import KeyPair
from trainer.higas.history import History
from trainer.higas.station_data import StationData, time_column
from trainer.higas.vertical import VerticalFit


class Plain:
    def __init__(self, station_data):
        self.station_data, self.covers = station_data, station_data.covers

    def rows(self, due):
        return self.basis.apply(self.station_data.raw(due))

    def products(self, due, probes):
        self.basis = self.station_data.basis(due)
        return probes @ self.rows(due) / np.sqrt(len(due))

    def partials(self, due, coefficients):
        return self.rows(due) @ coefficients


class Sealed(Plain):
    def products(self, due, probes):
        self.basis, secret = self.station_data.basis(due), KeyPair()
        reply = exchange.multiply_probes(exchange.seal_probes(secret, probes), self.rows(due))
        return exchange.open_products(secret, reply, self.basis.matrix.shape[1])

    def partials(self, due, coefficients):
        secret = KeyPair()
        reply = exchange.EncryptedCoefficients(exchange.seal_coefficients(secret, coefficients)).apply(
            due, self.rows(due)
        )
        return exchange.open_partials(secret, reply, due)


def fitting_of(source, target, numbers, until, **recipe):
    """An hourly company that has no horizontal forecast."""
    recipe |= {"target": target, "numbers": numbers, "train_until": until, "scaling": "buyer", "bounds": {"min": 0}}
    time = [time_column(read_table(source))]
    history = History.read(source, Recipe(time=time, step="1h", horizon=1, calendar=["hour"], **recipe))
    return history, VerticalFit(history, np.zeros(len(history.due)))


def fit(fitting, sources, kind=Plain):
    """The stations' signals, the blend and the measures."""
    signals = {place: fitting.consult(kind(StationData(source, "1h", 1))) for place, source in enumerate(sources)}
    return signals, *fitting.conclude(signals)


def forecasts(history, fitting, blend, signals):
    """Of every row, with no bounds."""
    own = fitting.own.apply(history.recipe, history.examples, np.zeros(len(history.due)))
    return blend.forecast(*own, np.array(signals).reshape(-1, len(history.due)).T)
