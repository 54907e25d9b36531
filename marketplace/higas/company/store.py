"""What a company keeps of a task: its homomorphic keys, the joint model in its own units, and its vertical model."""

from functools import cached_property
from typing import Literal

from marketplace.client.session import Session
from marketplace.higas.deal import folder_of
from marketplace.home.atomic_files import write_private
from trainer.base.schema import Schema
from trainer.data.source import Source
from trainer.higas.cipher import Secret
from trainer.higas.forecaster import Blend, Own
from trainer.higas.records import Measures, SelfReportedScores


class Outcome(Schema):
    version: Literal[1] = 1
    source: Source
    stations: dict[str, str]  # where each listens, in the order of their places
    horizontal: SelfReportedScores  # of the model that the company received
    measures: Measures
    own: Own
    blend: Blend
    bytes: int  # that the fit sent and received


class CompanyStore:
    def __init__(self, session: Session, task: int) -> None:
        self.folder = folder_of(session, task)
        self.model, self._outcome = self.folder / "model.safetensors", self.folder / "outcome.json"

    @cached_property
    def secrets(self) -> tuple[Secret, Secret]:
        """A key for each step, so that a station cannot pass the encrypted labels off as its prediction."""
        return self._secret("probes.key"), self._secret("coefficients.key")

    def outcome(self) -> Outcome | None:
        return Outcome.parse(self._outcome.read_bytes(), str(self._outcome)) if self._outcome.exists() else None

    def store(self, model: bytes, outcome: Outcome) -> None:
        write_private(self.model, model)
        write_private(self._outcome, outcome.encode())

    def _secret(self, name: str) -> Secret:
        if not (path := self.folder / f"v1-{name}").exists():
            write_private(path, Secret().dumps())
        return Secret(path.read_bytes())
