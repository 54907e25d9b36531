"""What is published of a party. Importing this imports neither torch nor numpy."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from trainer.base.schema import Schema

MAX_STATIONS = 16  # of a company
CLEAR_GAIN = 0.02  # of the WAPE; a smaller one can come from the seed of training
MAX_NOTE = 300
WORST = 1e6  # errors are held within this, so that a model that blows up still has figures


class Accuracy(Schema):
    """Of one model, on one company's test rows."""

    accuracy: float = Field(ge=0, le=1)  # Eq. 10
    wape: float = Field(ge=0, le=WORST)
    r2: float = Field(ge=-WORST, le=1)


class SelfReportedScores(Schema):
    """What a company measured of one party: itself, or one of its stations."""

    rows: int = Field(ge=0, le=2**40)  # trained on
    correlation: float = Field(ge=0, le=1)  # Eq. 3
    alone: Accuracy
    together: Accuracy

    @property
    def increment(self) -> float:
        """Eq. 11."""
        return self.together.accuracy - self.alone.accuracy

    @property
    def gains(self) -> bool:
        """By WAPE, since SMAPE swings on hours of no use."""
        return self.together.wape < (1 - CLEAR_GAIN) * self.alone.wape


Place = Annotated[int, Field(ge=0, lt=MAX_STATIONS)]


class Measures(Schema):
    """A company's public account of its vertical level.

    A station has no labels, so it is `alone` in the model of the company and that station.
    """

    version: Literal[1] = 1
    company: SelfReportedScores  # without its stations and with them
    stations: dict[Place, SelfReportedScores]
    values: dict[Place, Annotated[float, Field(ge=-WORST, le=WORST)]]  # of the stations that passed screening
    notes: dict[Place, Annotated[str, Field(max_length=MAX_NOTE)]]  # why the others did not

    @model_validator(mode="after")
    def _measured(self) -> Self:
        if not self.values.keys() <= self.stations.keys():
            raise ValueError("a station has a value and no figures")
        return self


class Reward(Schema):
    """A party's scores, and its part of R_data + R_model under each rule."""

    counted: bool = False  # whether it passed screening
    quality: float = Field(0, ge=0, le=1)  # Eq. 5 or 6
    contribution: float = Field(0, ge=0, le=1)  # Eq. 12
    value: float = 0  # its Shapley value, as a fall in WAPE
    data: float = Field(0, ge=0, le=1)  # Eq. 15
    paper: float = Field(0, ge=0, le=1)  # Eq. 16
    shapley: float = Field(0, ge=0, le=1)  # Eq. 16, with Shapley values for contributions

    def share(self, rule: str) -> float:
        """The reward for its data plus that for the model, by the paper's formula or else by Shapley value."""
        return self.data + (self.paper if rule == "paper" else self.shapley)
