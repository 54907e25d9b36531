"""The daemon of `fedmarket higas station`."""

import hmac
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache

import numpy as np
from filelock import FileLock, Timeout

from marketplace.client.session import Session, check_recipient
from marketplace.higas.connection import Endpoint
from marketplace.higas.split import StationSplit, basis_points
from marketplace.higas.station.server import SavedFit, StationServer
from marketplace.higas.station_link import StationLink, state_folder, terms_of
from marketplace.protocol.errors import Unavailable
from marketplace.protocol.task_state import Task
from marketplace.roles.daemon import NEVER, Daemon, log
from marketplace.roles.trust import Trust
from trainer.base.errors import InputError
from trainer.data.source import Source
from trainer.higas.station_data import DEFAULT_BLUR, StationData

COMPANY_FIRST = 86_400  # seconds after the task closes in which collecting the pay is left to the company


class Station(Daemon):
    """Serves one company in one task, claims the station's reward, and cashes its vouchers."""

    enrolment = "Station"  # it has no seat, and serves the one task that it is given

    def __init__(
        self,
        session: Session,
        number: int,
        company: str,
        source: Source,
        *,
        endpoint: Endpoint,
        other_stations: Sequence[str] = (),
        lag: int | None = None,
        time: Sequence[str] = (),
        columns: Sequence[str] = (),
        blur: float | None = None,
        pay_to: str | None = None,
    ) -> None:
        super().__init__(session, pay_to)
        task, chain = self.market.task(number), self.market.chain
        spec, self._settings = terms_of(self.task_files, task)
        step, lag = str(spec.recipe.step), spec.recipe.horizon if lag is None else lag
        self._other_stations = Trust(
            other_stations or ([] if chain.profile.devnet else [self.address]), chain, "station"
        )
        self._to, self._endpoint = self._pay_to or self.address, endpoint
        check_recipient(self.market, task.terms.token, self._to)
        self._split_checked = self._paid = False
        folder, self._held = state_folder(session, number), ExitStack()
        fit = SavedFit.read(SavedFit.path(folder, company))
        self._fitted_unblurred = blur is None and fit is not None and fit.inputs[-1] == "blur 0"
        if blur is None:  # a model that is fitted already works only on the columns as they were
            blur = 0 if self._fitted_unblurred else DEFAULT_BLUR

        @lru_cache(maxsize=1)
        def read(_modified: int, _size: int) -> StationData:
            found = StationData(source, step, lag, time, columns)
            if blur:
                secret = hmac.digest(bytes(session.account.box_key), b"higas/blur", "sha256")
                found.blur(blur, secret, np.datetime64(spec.recipe.train_until))
            return found

        def station_data() -> StationData:
            return read((file := source.path.stat()).st_mtime_ns, file.st_size)

        station_data()  # read it now, so that a bad file is reported at once
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            self._held.enter_context(FileLock(folder / "station.lock", timeout=0))
        except Timeout:
            raise InputError(f"this station already serves task {number} in another process; stop that one") from None
        price = self.market.token(task).units(self._settings.forecast_price, "forecast_price")
        link = StationLink(self.market, number, task.terms.token, company, self.address)
        self._server = StationServer(link, folder, price, station_data, self._admit)

    def run(self) -> None:
        """Serve until a signal comes. Then cash all vouchers, since a stopped station could miss a channel's notice."""
        for request in (signal.SIGINT, signal.SIGTERM):
            signal.signal(request, lambda *_: self.stop())
        with self._held, self._server.listen(self._endpoint, self.session.account) as server:
            log.info("listening on %s", Endpoint(self._endpoint.host, server.server_address[1]))
            if self._fitted_unblurred:
                log.warning("this task's model was fitted with no blur, so its forecasts are sold with none")
            super().run()
            server.shutdown()
            self._server.close()
            self._cash(self.market.task(self._server.link.task), only_under_notice=False)

    def tasks(self) -> list[int]:
        """The one task that this daemon was started for."""
        return [self._server.link.task]

    def takes_part(self, task: Task) -> bool:
        """Always true: a station has no seat, and serves its task in any case."""
        return True

    def enrol(self, task: Task) -> None:
        """Do nothing: only the company joins the task."""

    def forget(self, task: Task) -> None:
        """Keep all state, since the station goes on selling forecasts after the task has closed."""

    def work(self, task: Task) -> float:
        """Check the company's StationSplit as soon as the company has joined."""
        if task.seat_of(self._server.link.company) is not None:
            self._check_split(task)  # so that a problem is logged early enough to mend it
        return NEVER

    def rank(self, task: Task) -> int:
        """Come after all members and sellers in the order of who closes the task."""
        return len(task.members) + len(task.seats)

    def collect(self, task: Task) -> float:
        """Cash the channels that are under notice, and claim the reward. Return when to look again."""
        self._cash(task, only_under_notice=True)
        if not self._paid and (split := self._split(task)):
            if self.market.clock() > (self.market.kept_until(task) or 0) - task.terms.keep_time + COMPANY_FIRST:
                split.collect(self.session)
            if amount := split.withdraw(self.session, self._to):
                log.info("task %d: claimed %s", task.id, self.market.token(task).text(amount))
            self._paid = bool(amount) or (split.points is not None and split.received is not None)
        return self.market.clock() + (1 if self.market.development else 60)

    def _cash(self, task: Task, *, only_under_notice: bool) -> None:
        if amount := self._server.vouchers.cash(self.session, self._to, only_under_notice=only_under_notice):
            log.info("task %d: cashed vouchers for %s", task.id, self.market.token(task).text(amount))

    def _split(self, task: Task) -> StationSplit | None:
        seat = task.seat_of(self._server.link.company)
        split = None if seat is None else StationSplit.of(self.market, task, seat)
        return split if split and split.genuine else None

    def _admit(self) -> None:
        """Raise unless the task is settled and the station's part of the pay is secured."""
        self.market.sync()
        task = self.market.task(self._server.link.task)
        if task.state != "settled":
            raise Unavailable(f"task {task.id} is not settled")
        self._check_split(task)

    def _check_split(self, task: Task) -> None:
        """Raise unless the company's payee is a genuine StationSplit that gives this station its due."""
        if self._split_checked:
            return
        split = self._split(task)
        if not (split and self.address in split.stations):
            raise InputError("the company's payee is not a StationSplit that names this station")
        if split.part < basis_points(self._settings):
            raise InputError("the company's split gives the stations less than the task's stations_part")
        if strangers := [
            other for other in split.stations if other != self.address and other not in self._other_stations
        ]:
            raise Unavailable(f"{strangers[0]} would share the stations' part; if it is a station, pass it as --trust")
        self._split_checked = True
