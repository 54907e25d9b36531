"""The company's end of the connection to a station."""

from collections.abc import Callable
from typing import Self

import numpy as np

from marketplace.higas.channels import Voucher
from marketplace.higas.connection import Endpoint, SecureConnection
from marketplace.higas.messages import FIT_TIMEOUT, FORECAST_TIMEOUT, MAX_HEAD, NO_ROW, TIME, Reply, Request, body
from marketplace.higas.station_link import StationLink
from marketplace.home.keystore import Account
from marketplace.protocol.errors import Unavailable
from trainer.base.errors import InputError
from trainer.higas import exchange
from trainer.higas.cipher import KeyPair


class StationClient:
    """An open connection to one station. In every method, `due` holds the times that are forecast.

    It implements `trainer.higas.vertical.StationQueries` under encryption. `secrets` are the company's keys for the two
    steps.
    """

    def __init__(
        self, link: StationLink, account: Account, endpoint: Endpoint, secrets: tuple[KeyPair, KeyPair]
    ) -> None:
        self.connection, self._secrets = SecureConnection.call(endpoint, account, link.station, link.purpose), secrets

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def covers(self, due: np.ndarray) -> np.ndarray:
        """Whether the station has a row for each time."""
        _, raw = self._ask(Request(kind="covers", rows=len(due)), due, lambda _: len(due), FIT_TIMEOUT)
        return np.frombuffer(raw, np.uint8) != NO_ROW

    def products(self, due: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Each probe's correlation with each of the station's columns. The probes are sent encrypted."""
        request, sealed = Request(kind="products", rows=len(due)), exchange.seal_probes(self._secrets[0], probes)
        reply, raw = self._ask(request, due, lambda reply: exchange.product_bytes(reply.columns), FIT_TIMEOUT, sealed)
        return exchange.open_products(self._secrets[0], raw, reply.columns)

    def partials(self, due: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The station's partial prediction for each time. The coefficients are sent encrypted."""
        sealed = exchange.seal_coefficients(self._secrets[1], coefficients)
        return self._partials(Request(kind="partials", rows=len(due)), due, FIT_TIMEOUT, sealed)

    def offers(self, due: np.ndarray, turn: int) -> tuple[np.ndarray, Voucher | None]:
        """Whether each time is NO_ROW, FOR_SALE or BOUGHT, and the station's last voucher on channel `turn`."""
        reply, raw = self._ask(Request(kind="tab", rows=len(due), turn=turn), due, lambda _: len(due), FORECAST_TIMEOUT)
        return np.frombuffer(raw, np.uint8), reply.voucher

    def buy(self, time: np.datetime64, turn: int, voucher: Voucher | None) -> float:
        """Buy the partial prediction for one time. One that was bought before needs no voucher."""
        return self._partials(
            Request(kind="buy", rows=1, turn=turn, voucher=voucher), np.array([time]), FORECAST_TIMEOUT
        )[0]

    def _partials(self, request: Request, due: np.ndarray, seconds: float, sealed: bytes = b"") -> np.ndarray:
        _, raw = self._ask(request, due, lambda _: exchange.partial_bytes(due), seconds, sealed)
        return exchange.open_partials(self._secrets[1], raw, due)

    def _ask(
        self, request: Request, due: np.ndarray, size: Callable[[Reply], int], seconds: float, sealed: bytes = b""
    ) -> tuple[Reply, bytes]:
        self.connection.send(request.encode(), seconds)
        self.connection.send(due.astype("M8[s]").astype(TIME).tobytes() + sealed, seconds)
        reply = Reply.parse(self.connection.receive(MAX_HEAD, seconds), "the station's reply")
        if reply.refusal is not None:
            raise (Unavailable if reply.later else InputError)(f"the station refused: {reply.refusal}")
        return reply, body(self.connection, size(reply), seconds)
