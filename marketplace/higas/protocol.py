"""What a company asks a station, and the company's end of it.

Each message is a JSON head and a body whose length follows from the head. A request's body starts with its times.
"""

from collections.abc import Callable
from typing import Literal, Self

import numpy as np
from pydantic import Field

from marketplace.higas.channels import Voucher
from marketplace.higas.deal import MAX_TURNS, Deal
from marketplace.higas.wire import Endpoint, Wire
from marketplace.home.keystore import Account
from marketplace.protocol.errors import Unavailable
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.higas import exchange
from trainer.higas.cipher import Secret
from trainer.higas.history import MAX_ROWS
from trainer.higas.strategy import WIDTH

MAX_HEAD = 2048
TIME = np.dtype("<i8")  # seconds
QUICK, SLOW = 10, 600  # seconds, for a live forecast and for a step of the fit
LACKING, FOR_SALE, BOUGHT = range(3)


class Request(Schema):
    kind: Literal["covers", "products", "partials", "tab", "buy"]
    rows: int = Field(ge=1, le=MAX_ROWS)
    turn: int = Field(0, ge=0, lt=MAX_TURNS)
    voucher: Voucher | None = None

    @property
    def size(self) -> int:
        sealed = {"products": exchange.probe_bytes(self.rows), "partials": exchange.COEFFICIENT_BYTES}
        return self.rows * TIME.itemsize + sealed.get(self.kind, 0)


class Reply(Schema):
    refusal: str | None = Field(None, max_length=250)  # then there is no body
    later: bool = False  # whether asking again may work
    columns: int = Field(1, ge=1, le=WIDTH)
    voucher: Voucher | None = None  # the last that the station took


def body(wire: Wire, size: int, seconds: float) -> bytes:
    if len(raw := wire.receive(size, seconds)) != size:
        raise InputError("a message is cut short; check that both sides run one release")
    return raw


class Remote:
    """A station, as trainer.higas.vertical and live forecasts use it. `secrets` are the keys of the two steps."""

    def __init__(self, deal: Deal, account: Account, endpoint: Endpoint, secrets: tuple[Secret, Secret]) -> None:
        self.wire, self._secrets = Wire.call(endpoint, account, deal.station, deal.purpose), secrets

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.wire.close()

    def covers(self, due: np.ndarray) -> np.ndarray:
        _, raw = self._ask(Request(kind="covers", rows=len(due)), due, lambda _: len(due), SLOW)
        return np.frombuffer(raw, np.uint8) != LACKING

    def products(self, due: np.ndarray, probes: np.ndarray) -> np.ndarray:
        request, sealed = Request(kind="products", rows=len(due)), exchange.seal_probes(self._secrets[0], probes)
        reply, raw = self._ask(request, due, lambda reply: exchange.product_bytes(reply.columns), SLOW, sealed)
        return exchange.open_products(self._secrets[0], raw, reply.columns)

    def partials(self, due: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        sealed = exchange.seal_coefficients(self._secrets[1], coefficients)
        return self._partials(Request(kind="partials", rows=len(due)), due, SLOW, sealed)

    def tab(self, due: np.ndarray, turn: int) -> tuple[np.ndarray, Voucher | None]:
        """Whether each time is LACKING, FOR_SALE or BOUGHT, and where the channel stands."""
        reply, raw = self._ask(Request(kind="tab", rows=len(due), turn=turn), due, lambda _: len(due), QUICK)
        return np.frombuffer(raw, np.uint8), reply.voucher

    def buy(self, time: np.datetime64, turn: int, voucher: Voucher | None) -> float:
        return self._partials(Request(kind="buy", rows=1, turn=turn, voucher=voucher), np.array([time]), QUICK)[0]

    def _partials(self, request: Request, due: np.ndarray, seconds: float, sealed: bytes = b"") -> np.ndarray:
        _, raw = self._ask(request, due, lambda _: exchange.partial_bytes(due), seconds, sealed)
        return exchange.open_partials(self._secrets[1], raw, due)

    def _ask(
        self, request: Request, due: np.ndarray, size: Callable[[Reply], int], seconds: float, sealed: bytes = b""
    ) -> tuple[Reply, bytes]:
        self.wire.send(request.encode(), seconds)
        self.wire.send(due.astype("M8[s]").astype(TIME).tobytes() + sealed, seconds)
        reply = Reply.parse(self.wire.receive(MAX_HEAD, seconds), "its reply")
        if reply.refusal is not None:
            raise (Unavailable if reply.later else InputError)(f"it refuses: {reply.refusal}")
        return reply, body(self.wire, size(reply), seconds)
