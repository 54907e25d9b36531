"""The messages between a company and a station.

Each is a JSON head, then a body whose length follows from the head. A request's body is its times, then any
ciphertexts.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from marketplace.higas.channels import Voucher
from marketplace.higas.connection import SecureConnection
from marketplace.higas.station_link import MAX_TURNS
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.higas import exchange
from trainer.higas.history import MAX_ROWS
from trainer.higas.station_data import WIDTH

MAX_HEAD = 2048
TIME = np.dtype("<i8")  # seconds
FORECAST_TIMEOUT, FIT_TIMEOUT = 10, 600  # seconds, for a live forecast and for a step of the fit
NO_ROW, FOR_SALE, BOUGHT = range(3)


class Request(Schema):
    """The head of a company's request about `rows` times.

    `covers` asks which times the station has rows for, and `products` and `partials` are the two steps of the fit.
    `tab` asks which times are for sale, and `buy` pays for one with `voucher` on the channel numbered `turn`.
    """

    kind: Literal["covers", "products", "partials", "tab", "buy"]
    rows: int = Field(ge=1, le=MAX_ROWS)
    turn: int = Field(0, ge=0, lt=MAX_TURNS)
    voucher: Voucher | None = None

    @property
    def size(self) -> int:
        """The length of the body, in bytes."""
        sealed = {"products": exchange.probe_bytes(self.rows), "partials": exchange.COEFFICIENT_BYTES}
        return self.rows * TIME.itemsize + sealed.get(self.kind, 0)


class Reply(Schema):
    """The head of a station's answer."""

    refusal: str | None = Field(None, max_length=250)  # why the station refuses; no body follows
    later: bool = False  # whether asking again may work
    columns: int = Field(1, ge=1, le=WIDTH)
    voucher: Voucher | None = None  # the last one that the station accepted


def body(connection: SecureConnection, size: int, seconds: float) -> bytes:
    """Receive a message's body, which must have exactly `size` bytes."""
    if len(raw := connection.receive(size, seconds)) != size:
        raise InputError("a message is too short; check that both sides run the same release")
    return raw
