"""What a company keeps of a task: its homomorphic keys, the joint model in its own units, and its vertical model."""

from functools import cached_property
from typing import Literal

from marketplace.client.session import Session
from marketplace.higas.station_link import state_folder
from marketplace.home.atomic_files import write_private
from trainer.base.schema import Schema
from trainer.data.source import Source
from trainer.higas.cipher import KeyPair
from trainer.higas.records import Measures, SelfReportedScores
from trainer.higas.vertical_model import CompanyCorrection, StationBlend


class TaskOutcome(Schema):
    """A company's fitted vertical model and its scores, as saved in outcome.json."""

    version: Literal[1] = 1
    source: Source
    stations: dict[str, str]  # each station's address and endpoint, in the order of their places
    horizontal: SelfReportedScores  # of the model that the company received
    measures: Measures
    own: CompanyCorrection
    blend: StationBlend
    bytes: int  # sent and received during the fit


class CompanyStore:
    """The files that a company keeps for one task."""

    def __init__(self, session: Session, task: int) -> None:
        self.folder = state_folder(session, task)
        self.model, self._outcome = self.folder / "model.safetensors", self.folder / "outcome.json"

    @cached_property
    def secrets(self) -> tuple[KeyPair, KeyPair]:
        """The company's two homomorphic keys, created on first use.

        Each step has its own, so that a station cannot pass the encrypted labels off as its prediction.
        """
        return self._secret("probes.key"), self._secret("coefficients.key")

    def outcome(self) -> TaskOutcome | None:
        """The saved outcome, or None if the vertical model is not fitted yet."""
        return TaskOutcome.parse(self._outcome.read_bytes(), str(self._outcome)) if self._outcome.exists() else None

    def store(self, model: bytes, outcome: TaskOutcome) -> None:
        """Save the joint model and then the outcome, so that an outcome never exists without its model."""
        write_private(self.model, model)
        write_private(self._outcome, outcome.encode())

    def _secret(self, name: str) -> KeyPair:
        if not (path := self.folder / f"v1-{name}").exists():
            write_private(path, KeyPair().dumps())
        return KeyPair(path.read_bytes())
