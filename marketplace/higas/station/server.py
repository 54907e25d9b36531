"""The station's server, which answers its company's requests.

In a task it accepts one pair of probes and one set of coefficients. A company that asks again gets the same answers,
whatever it sends, so it cannot work out the station's columns by asking many times.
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
from typing import Literal, Self

import numpy as np
from pydantic import ConfigDict

from marketplace.higas.connection import Endpoint, SecureConnection
from marketplace.higas.messages import BOUGHT, FIT_TIMEOUT, FOR_SALE, MAX_HEAD, NO_ROW, TIME, Reply, Request, body
from marketplace.higas.station.vouchers import VoucherStore
from marketplace.higas.station_link import StationLink
from marketplace.home.atomic_files import write_private
from marketplace.home.keystore import Account
from marketplace.protocol.errors import Unavailable
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.higas import exchange
from trainer.higas.basis import Basis
from trainer.higas.station_data import StationData
from trainer.higas.vertical import FEWEST_ROWS

log = logging.getLogger("fedmarket")

LAST_TIME = 2**38  # seconds, either side of 1970
MAX_REPLY_BYTES = 2**27


class SavedFit(Schema):
    """The one fit that a station makes in a task, saved so that a restart gives the same answers."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    version: Literal[1] = 1
    inputs: tuple[str, ...]
    basis: Basis
    times: bytes  # the SHA-256 of the times of the fit
    products: bytes
    coefficients: bytes = b""
    free_until: int = 0  # the last time of the company's history; later ones must be paid for

    @staticmethod
    def path(folder: Path, company: str) -> Path:
        """Where a station keeps its fit with this company."""
        return folder / f"fit-{company}.json"

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The fit at `path`, or None if none has been made."""
        return cls.parse(path.read_bytes(), str(path)) if path.exists() else None


class StationServer:
    """Answers the requests of one company, one at a time, and keeps its fit and vouchers in `folder`."""

    def __init__(
        self,
        link: StationLink,
        folder: Path,
        price: int,
        station_data: Callable[[], StationData],
        admit: Callable[[], None],
    ) -> None:
        """`admit` must raise until the station's pay is secured on chain. Until then only `covers` is answered."""
        self.link, self.vouchers, self._price = link, VoucherStore(link, folder), price
        self._station_data, self._admit, self._lock = station_data, admit, threading.Lock()
        self._path = SavedFit.path(folder, link.company)
        self._fit = SavedFit.read(self._path)
        if self._fit and self._fit.inputs != station_data().inputs:
            raise InputError(f"the model was fitted to {', '.join(self._fit.inputs)}; restore those options")

    def listen(self, endpoint: Endpoint, account: Account) -> socketserver.TCPServer:
        """Start serving on a background thread. Call `shutdown` on the result to stop."""

        def handle(sock: socket.socket, *_: object) -> None:
            with suppress(InputError):
                self._serve_connection(
                    SecureConnection(sock, account, self.link.company, self.link.purpose, calling=False)
                )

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
        """Stop answering for good, so that no voucher arrives after the last one is cashed."""
        self._lock.acquire()

    def _serve_connection(self, connection: SecureConnection) -> None:
        while True:
            request = Request.parse(connection.receive(MAX_HEAD, FIT_TIMEOUT), "a request")
            raw = body(connection, request.size, FIT_TIMEOUT)
            try:
                with self._lock:
                    reply, content = self._answer(request, raw)
            except InputError as error:
                log.warning("task %d: refused to answer: %s", self.link.task, error)
                later = isinstance(error, Unavailable)  # such an error may name this machine's files and nodes
                connection.send(
                    Reply(refusal="it is not ready" if later else str(error)[:250], later=later).encode(), FIT_TIMEOUT
                )
                continue
            connection.send(reply.encode(), FIT_TIMEOUT)
            connection.send(content, FIT_TIMEOUT)

    def _answer(self, request: Request, raw: bytes) -> tuple[Reply, bytes]:
        seconds, sealed = np.frombuffer(raw, TIME, request.rows), raw[request.rows * TIME.itemsize :]
        if seconds.min() < -LAST_TIME or seconds.max() > LAST_TIME or (np.diff(seconds) <= 0).any():
            raise InputError("the times are out of range, or not in rising order")
        due, station_data = seconds.astype("M8[s]"), self._read()
        offers = np.where(station_data.covers(due), FOR_SALE, NO_ROW).astype(np.uint8)
        if request.kind == "covers":
            return Reply(), offers.tobytes()
        self._admit()
        if request.kind == "tab":
            offers[np.isin(seconds, list(self.vouchers.saved.sold)) & (offers == FOR_SALE)] = BOUGHT
            return Reply(voucher=self.vouchers.saved.vouchers.get(request.turn)), offers.tobytes()
        if (offers == NO_ROW).any():
            raise InputError("it has no row for a time that was asked for")
        if request.kind == "products":
            fit = self._fit_once(station_data, due, sealed)
            return Reply(columns=fit.basis.matrix.shape[1]), fit.products
        return Reply(), self._predict(request, station_data, due, sealed)

    def _read(self) -> StationData:
        try:
            station_data = self._station_data()
        except (InputError, OSError) as error:
            raise Unavailable(str(error)) from None
        if self._fit and self._fit.inputs != station_data.inputs:
            raise Unavailable("the file's columns have changed since the fit; name the old ones with --column")
        return station_data

    def _fit_once(self, station_data: StationData, due: np.ndarray, sealed: bytes) -> SavedFit:
        """Multiply the encrypted probes by the station's columns the first time. Later, return the saved result."""
        digest = hashlib.sha256(due.tobytes()).digest()
        if (fit := self._fit) is None:
            if len(due) < FEWEST_ROWS:
                raise InputError(f"a fit to fewer than {FEWEST_ROWS} rows would reveal single rows")
            basis = station_data.basis(due)
            products = exchange.multiply_probes(sealed, basis.apply(station_data.raw(due)))
            fit = self._save(SavedFit(inputs=station_data.inputs, basis=basis, times=digest, products=products))
            log.info("task %d: fitted %d rows under encryption", self.link.task, len(due))
        if fit.times != digest:
            raise InputError("it makes only one fit a task, and has made it to other rows")
        return fit

    def _predict(self, request: Request, station_data: StationData, due: np.ndarray, sealed: bytes) -> bytes:
        """Encrypted partial predictions: free for the times of the fit, and for a voucher after that."""
        fit, last = self._fit, int(due[-1].astype(TIME))
        if exchange.partial_bytes(due) > MAX_REPLY_BYTES:
            raise InputError("the reply would be too large")
        if fit and sealed and not fit.coefficients:
            exchange.EncryptedCoefficients(sealed)  # raises if they are damaged, before they are saved
            fit = self._save(fit.model_copy(update={"coefficients": sealed, "free_until": last}))
        if not (fit and fit.coefficients):
            raise InputError("no model has been fitted with this station yet")
        if request.kind == "buy" and len(due) == 1:
            self.vouchers.take(last, self._price, request.turn, request.voucher)
        elif request.kind == "buy" or last > fit.free_until:
            raise InputError("forecasts after the history are sold one by one")
        return self._coefficients.apply(due, fit.basis.apply(station_data.raw(due)))

    @cached_property
    def _coefficients(self) -> exchange.EncryptedCoefficients:
        assert self._fit is not None
        return exchange.EncryptedCoefficients(self._fit.coefficients)

    def _save(self, fit: SavedFit) -> SavedFit:
        write_private(self._path, fit.encode())
        self._fit = fit
        return fit
