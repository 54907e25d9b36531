"""A round's public outcome. Importing this does not import torch."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from trainer.base.schema import Schema
from trainer.higas.records import Reward, SelfReportedScores

MAX_SEATS = 1000
MAX_REFUSAL = 200
MAX_VERDICT_BYTES = 2**22
WHOLE = 2**28  # the coefficient of an update that is taken in full
ALL_POINTS = 10**7


class Finding(StrEnum):
    """What can befall an update in a round."""

    REFUSED = "refused"
    EMPTY = "empty"
    OVERSIZED = "oversized"
    COPY = "copy"
    REPLAY = "replay"
    NOISE = "noise"
    USELESS = "useless"
    HARMFUL = "harmful"
    SUSPECT = "suspect"
    CLIPPED = "clipped"
    SCALED = "scaled"
    CAPPED = "capped"
    OVERCLAIMED = "overclaimed"
    HELD = "held"


Seat = Annotated[int, Field(ge=0, lt=MAX_SEATS)]
Reason = Annotated[str, Field(max_length=MAX_REFUSAL + 50)]


class Statement(Schema):
    """One seller's standing. The value is in the metric's units, signed so that higher is better."""

    value: float = 0.0
    stderr: float = Field(0.0, ge=0)
    share: float = Field(0.0, ge=0, le=1)
    reasons: tuple[Reason, ...] = Field((), max_length=len(Finding) + 1)


class Verdict(Schema):
    """Points and statements cover all rounds so far; the rest is about this round. Scores are in natural units."""

    score: float
    best_score: float
    improved: bool = False
    coefficients: dict[Seat, Annotated[int, Field(ge=0, le=WHOLE)]] = Field({})
    findings: dict[Seat, Annotated[tuple[Finding, ...], Field(max_length=len(Finding))]] = Field({})
    refusals: dict[Seat, Annotated[str, Field(max_length=MAX_REFUSAL)]] = Field({})
    points: dict[Seat, Annotated[int, Field(ge=0, le=ALL_POINTS)]] = Field({})
    statements: dict[Seat, Statement] = Field({})
    figures: dict[Seat, SelfReportedScores] = Field({})  # Hi-GAS: each company's latest
    rewards: dict[Seat, Reward] = Field({})  # Hi-GAS: under both rules

    @property
    def withheld(self) -> int:
        """The points of a Hi-GAS pool that nobody earned, which stays with the buyer."""
        return ALL_POINTS - min(sum(self.points.values()), ALL_POINTS) if self.figures else 0
