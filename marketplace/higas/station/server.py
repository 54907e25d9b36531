"""The station's end of the protocol.

It multiplies one pair of probes and takes one set of coefficients, ever. A company that starts again gets the same
answers, whatever it sends, so it cannot gather the station's columns by asking many times.
"""

import hashlib
import logging
import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import ConfigDict

from marketplace.higas.deal import Deal
from marketplace.higas.protocol import BOUGHT, FOR_SALE, LACKING, MAX_HEAD, SLOW, TIME, Reply, Request, body
from marketplace.higas.station.vouchers import VoucherStore
from marketplace.higas.wire import Endpoint, Wire
from marketplace.home.atomic_files import write_private
from marketplace.home.keystore import Account
from marketplace.protocol.errors import Unavailable
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.higas import exchange
from trainer.higas.basis import Basis
from trainer.higas.strategy import Strategy
from trainer.higas.vertical import FEWEST_ROWS

log = logging.getLogger("fedmarket")

LAST_TIME = 2**38  # seconds, either side of 1970
MAX_REPLY_BYTES = 2**27


class Fit(Schema):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    version: Literal[1] = 1
    inputs: tuple[str, ...]
    basis: Basis
    times: bytes  # their digest
    products: bytes
    coefficients: bytes = b""
    free_until: int = 0  # the last time of the history


class StationServer:
    def __init__(
        self, deal: Deal, folder: Path, price: int, strategy: Callable[[], Strategy], admit: Callable[[], None]
    ) -> None:
        """`admit` raises unless the chain secures the station's pay. Until then only times are compared."""
        self.deal, self.vouchers, self._price = deal, VoucherStore(deal, folder), price
        self._strategy, self._admit, self._lock = strategy, admit, threading.Lock()
        self._path = folder / f"fit-{deal.company}.json"
        self._fit = Fit.parse(self._path.read_bytes(), str(self._path)) if self._path.exists() else None
        if self._fit and self._fit.inputs != strategy().inputs:
            raise InputError(f"the model was fitted to {', '.join(self._fit.inputs)}; restore those options")

    def listen(self, endpoint: Endpoint, account: Account) -> socketserver.TCPServer:
        """Serves until its `shutdown`."""

        def handle(connection: socket.socket, *_: object) -> None:
            with suppress(InputError):
                self._converse(Wire(connection, account, self.deal.company, self.deal.purpose, calling=False))

        class Server(socketserver.ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
            allow_reuse_address = daemon_threads = True

        try:
            server = Server(endpoint, handle)  # type: ignore[arg-type]
        except OSError as error:
            raise InputError(f"cannot listen on {endpoint}: {error.strerror}; pass another --listen") from None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return server

    def close(self) -> None:
        """Answer nothing more, so that no voucher comes after the last cashing."""
        self._lock.acquire()

    def _converse(self, wire: Wire) -> None:
        while True:
            request = Request.parse(wire.receive(MAX_HEAD, SLOW), "a request")
            raw = body(wire, request.size, SLOW)
            try:
                with self._lock:
                    reply, content = self._answer(request, raw)
            except InputError as error:
                log.warning("task %d: refused to answer: %s", self.deal.task, error)
                later = isinstance(error, Unavailable)  # such an error may name this machine's files and nodes
                wire.send(Reply(refusal="it is not ready" if later else str(error)[:250], later=later).encode(), SLOW)
                continue
            wire.send(reply.encode(), SLOW)
            wire.send(content, SLOW)

    def _answer(self, request: Request, raw: bytes) -> tuple[Reply, bytes]:
        seconds, sealed = np.frombuffer(raw, TIME, request.rows), raw[request.rows * TIME.itemsize :]
        if seconds.min() < -LAST_TIME or seconds.max() > LAST_TIME or (np.diff(seconds) <= 0).any():
            raise InputError("the times are not real ones in rising order")
        due, strategy = seconds.astype("M8[s]"), self._read()
        offers = np.where(strategy.covers(due), FOR_SALE, LACKING).astype(np.uint8)
        if request.kind == "covers":
            return Reply(), offers.tobytes()
        self._admit()
        if request.kind == "tab":
            offers[np.isin(seconds, list(self.vouchers.book.sold)) & (offers == FOR_SALE)] = BOUGHT
            return Reply(voucher=self.vouchers.book.vouchers.get(request.turn)), offers.tobytes()
        if (offers == LACKING).any():
            raise InputError("it has no row for a time that was asked for")
        if request.kind == "products":
            fit = self._multiplied(strategy, due, sealed)
            return Reply(columns=fit.basis.matrix.shape[1]), fit.products
        return Reply(), self._predict(request, strategy, due, sealed)

    def _read(self) -> Strategy:
        try:
            strategy = self._strategy()
        except (InputError, OSError) as error:
            raise Unavailable(str(error)) from None
        if self._fit and self._fit.inputs != strategy.inputs:
            raise Unavailable("the file's columns have changed since the fit; name the old ones with --column")
        return strategy

    def _multiplied(self, strategy: Strategy, due: np.ndarray, sealed: bytes) -> Fit:
        digest = hashlib.sha256(due.tobytes()).digest()
        if (fit := self._fit) is None:
            if len(due) < FEWEST_ROWS:
                raise InputError(f"a fit to under {FEWEST_ROWS} rows would give single rows away")
            basis = strategy.basis(due)
            products = exchange.multiply_probes(sealed, basis.apply(strategy.raw(due)))
            fit = self._save(Fit(inputs=strategy.inputs, basis=basis, times=digest, products=products))
            log.info("task %d: fitted %d rows under encryption", self.deal.task, len(due))
        if fit.times != digest:
            raise InputError("it has made its one fit for this task, to other rows")
        return fit

    def _predict(self, request: Request, strategy: Strategy, due: np.ndarray, sealed: bytes) -> bytes:
        fit, last = self._fit, int(due[-1].astype(TIME))
        if exchange.partial_bytes(due) > MAX_REPLY_BYTES:
            raise InputError("the reply would be too large")
        if fit and sealed and not fit.coefficients:
            exchange.Coefficients(sealed)  # a damaged one is not kept
            fit = self._save(fit.model_copy(update={"coefficients": sealed, "free_until": last}))
        if not (fit and fit.coefficients):
            raise InputError("no model has been fitted with it")
        if request.kind == "buy" and len(due) == 1:
            self.vouchers.take(last, self._price, request.turn, request.voucher)
        elif request.kind == "buy" or last > fit.free_until:
            raise InputError("forecasts after the history are sold one by one")
        return self._coefficients.apply(due, fit.basis.apply(strategy.raw(due)))

    @cached_property
    def _coefficients(self) -> exchange.Coefficients:
        assert self._fit is not None
        return exchange.Coefficients(self._fit.coefficients)

    def _save(self, fit: Fit) -> Fit:
        write_private(self._path, fit.encode())
        self._fit = fit
        return fit
