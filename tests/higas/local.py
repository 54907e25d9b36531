"""A station in the company's own process, with and without encryption."""

import numpy as np

from trainer.higas import exchange
from trainer.higas.cipher import Secret


class Plain:
    def __init__(self, strategy):
        self.strategy, self.covers = strategy, strategy.covers

    def rows(self, due):
        return self.basis.apply(self.strategy.raw(due))

    def products(self, due, probes):
        self.basis = self.strategy.basis(due)
        return probes @ self.rows(due) / np.sqrt(len(due))

    def partials(self, due, coefficients):
        return self.rows(due) @ coefficients


class Sealed(Plain):
    def products(self, due, probes):
        self.basis, secret = self.strategy.basis(due), Secret()
        reply = exchange.multiply_probes(exchange.seal_probes(secret, probes), self.rows(due))
        return exchange.open_products(secret, reply, self.basis.matrix.shape[1])

    def partials(self, due, coefficients):
        secret = Secret()
        reply = exchange.Coefficients(exchange.seal_coefficients(secret, coefficients)).apply(due, self.rows(due))
        return exchange.open_partials(secret, reply, due)
