"""The daemon of `fedmarket higas company`: a seller in one task, which then fits its vertical model."""

from collections.abc import Mapping

from marketplace.client.session import Session, check_recipient
from marketplace.higas import split as splits
from marketplace.higas.company.station_client import StationClient
from marketplace.higas.company.store import CompanyStore, TaskOutcome
from marketplace.higas.connection import Endpoint
from marketplace.higas.split import StationSplit
from marketplace.higas.station_link import StationLink, terms_of
from marketplace.protocol import settlement
from marketplace.protocol.errors import Refused, Unavailable
from marketplace.protocol.task_state import Task
from marketplace.protocol.terms import Phase
from marketplace.roles.daemon import NEVER, log
from marketplace.roles.seller.daemon import Seller
from marketplace.roles.seller.policy import Policy
from trainer.base.errors import InputError
from trainer.data.examples import Examples
from trainer.data.source import Source
from trainer.higas.history import History
from trainer.higas.records import MAX_NOTE, MAX_STATIONS, Measures
from trainer.higas.rewards import of_stations, to_points
from trainer.higas.rule import HigasRule
from trainer.higas.site import Site
from trainer.higas.vertical import Signal, VerticalFit, shared_rows
from trainer.task.checkpoint import Checkpoint
from trainer.task.update import Update
from trainer.training.privacy import Privacy


class Company(Seller):
    """A seller that trains in one Hi-GAS task, then fits a model with its stations and shares its pay with them."""

    command = HigasRule.seller_command

    def __init__(
        self,
        session: Session,
        policy: Policy,
        number: int,
        stations: Mapping[str, Endpoint],
        patience: float,
        device: str,
    ) -> None:
        """A station that is silent for `patience` seconds after the task has closed is left out of the model."""
        super().__init__(session, policy, device=device)
        if len(policy.data) != 1 or policy.data[0].privacy:
            raise InputError("a company takes one data file and no differential privacy; give only --data")
        if len(stations) > MAX_STATIONS or self.address in stations:
            raise InputError(
                f"a company has at most {MAX_STATIONS} stations, and cannot be its own station; correct --station"
            )
        self._number, self._stations, self._patience = number, dict(stations), patience
        self._spec, self._settings = terms_of(self.task_files, self.market.task(number))
        self._source = Source(**policy.data[0].model_dump(include=set(Source.model_fields)))
        self.store, self._give_up_at = CompanyStore(session, number), NEVER
        self._site: Site | None = None
        self._signals: dict[int, Signal] = {}
        self._bytes = 0

    def join(self) -> None:
        """Take a seat in the task unless this company has one. Raise an error that says why if it cannot."""
        self.session.catch_up()
        task = self.market.pass_deadline(self.market.task(self._number))
        check_recipient(self.market, task.terms.token, self._pay_to or self.address)
        if not self.takes_part(task):
            if task.phase != Phase.ENROLLING:
                raise InputError(f"task {task.id} is {task.state} and takes no more companies; see `task list`")
            self.enrol(task)
            self.session.catch_up()
        elif lacking := [each for each in self._joined_stations(task) if each not in self._stations]:
            raise InputError(f"this company joined with the station {lacking[0]}; pass it as --station")

    def tasks(self) -> list[int]:
        """The one task that this daemon was started for."""
        return [self._number]

    def payee(self, task: Task) -> str:
        """The address for the seat's pay: a StationSplit, deployed here, if the company has stations.

        The company's file, and its overlap with each station's, are checked before any transaction is sent.
        """
        history = History.read(self._source, self._spec.recipe)
        self.market.token(task).units(self._settings.forecast_price, "forecast_price")
        for station in self._stations:
            try:
                with self._call(task, station) as client:
                    shared_rows(history, client)
            except InputError as error:
                raise InputError(f"station {station}: {error}") from None
        if not self._stations:
            return super().payee(task)
        return splits.deploy(self.session, task, self._settings, list(self._stations))

    def train(self, task: Task, model: Checkpoint, examples: Examples, seed: int, privacy: Privacy | None) -> Update:
        """Train on the company's history, and attach its self-reported scores to the update."""
        site = self._site_of(task)
        return self.withhold_units(model, site.history.train, site.update(model, seed, task.round.number - 1))

    def collect(self, task: Task) -> float:
        """Once the task has closed, fit the vertical model, allot the stations' part, take the pay, and stop."""
        super().collect(task)
        outcome = self.store.outcome() or (self._fit(task) if task.state == "settled" else None)
        if split := self._split(task):
            if outcome and split.points is None:
                self._allot(split, outcome.measures)
            split.collect(self.session)
            if amount := split.withdraw(self.session, self._pay_to or self.address):
                log.info("task %d: claimed %s", task.id, self.market.token(task).text(amount))
        self.stop()
        return NEVER

    def _fit(self, task: Task) -> TaskOutcome:
        """Fit and save the vertical model. Raise Unavailable, to be retried, while a silent station still has time."""
        key, site, joined = self.session.account.box_key, self._site_of(task), self._joined_stations(task)
        paid = task.decisions[-1].proposal.points and any(settlement.current_pay(task))
        model = self.task_files.model(task, key, site.initial, best=bool(paid))
        fitting, notes = VerticalFit(site.history, site.forecast(model)), {}
        self._give_up_at = min(self._give_up_at, self.market.clock() + self._patience)
        for place, station in enumerate(joined):
            try:
                if place not in self._signals:
                    with self._call(task, station) as client:
                        self._signals[place] = fitting.consult(client)
                    self._bytes += client.connection.bytes
            except InputError as error:
                if isinstance(error, Unavailable) and self.market.clock() < self._give_up_at:
                    raise Unavailable(f"station {station}: {error}") from None
                log.warning("task %d: station %s is left out: %s", task.id, station, error)
                notes[place] = "it did not answer" if isinstance(error, Unavailable) else str(error)[:MAX_NOTE]
        blend, measures = fitting.conclude(self._signals)
        outcome = TaskOutcome(
            source=self._source.model_copy(update={"path": self._source.path.resolve()}),
            stations={station: str(self._stations[station]) for station in joined},
            horizontal=site.figures(model, len(task.decisions) - 1),
            measures=measures.model_copy(update={"notes": measures.notes | notes}),
            own=fitting.own,
            blend=blend,
            bytes=self._bytes,
        )
        self.store.store(Checkpoint(model.spec, site.history.statistics, model.weights).dumps(), outcome)
        return outcome

    def _allot(self, split: StationSplit, measures: Measures) -> None:
        """Publish the stations' scores, and divide their whole part among them.

        If no station earned points they share alike. Otherwise a company could keep their part by reporting no gain.
        """
        points = to_points(of_stations(self._settings, measures), self._settings.rule, splits.WHOLE)
        points = points or dict.fromkeys(measures.stations or range(len(split.stations)), 1)
        report = self.task_files.storage.put(measures.encode(), f"fedmarket/higas/{split.address}")
        try:
            self.session.send(split.allotting(points, report))
        except Refused as error:
            if error.name != "AllotmentClosed":
                raise
            log.warning("task %d: the stations' shares are fixed already", split.task.id)

    def _site_of(self, task: Task) -> Site:
        if self._site is None:
            initial = self.task_files.initial_model(task, self.session.account.box_key)
            self._site = Site(History.read(self._source, self._spec.recipe, initial.statistics), initial, self._device)
        return self._site

    def _split(self, task: Task) -> StationSplit | None:
        return StationSplit.of(self.market, task, task.seat_of(self.address) or 0)

    def _joined_stations(self, task: Task) -> tuple[str, ...]:
        return split.stations if (split := self._split(task)) else ()

    def _call(self, task: Task, station: str) -> StationClient:
        link = StationLink(self.market, task.id, task.terms.token, self.address, station)
        return StationClient(link, self.session.account, self._stations[station], self.store.secrets)
