"""What the committee has measured of each seller, round by round and in all. Plain floats, added in a fixed order."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from pydantic import Field

from trainer.base.schema import Schema
from trainer.task.refusal import Refusal

MAX_CREDIT = 1e15
LEAST_EVIDENCE = 0.1  # a weight below this says nothing; a round that tells sellers apart weighs 10 to 1,000


class Credit(Schema):
    """One round's measurement of one update. Each figure is multiplied by its weight, so that rounds add up."""

    usefulness: float = Field(ge=-MAX_CREDIT, le=MAX_CREDIT)  # times the round's weight; 1 is a typical update
    error: float = Field(ge=0, le=MAX_CREDIT)  # the standard error of that, from the choice of steering rows
    copies: float = Field(ge=0, le=MAX_CREDIT)  # keys that sent much the same, itself included; times `distinctness`


class Evidence(Schema):
    """What one round showed of its sellers."""

    weight: float = Field(0, ge=0, le=MAX_CREDIT)  # how well the round tells good updates from poor ones
    distinctness: float = Field(0, ge=0, le=2)  # how far unrelated updates lie apart, and so how well copies show
    credits: dict[int, Credit] = Field({})


@dataclass(frozen=True)
class Standing:
    """One seller's credits so far, and what became of its updates."""

    drawn: int = 0
    used: int = 0
    refusals: Counter[Refusal] = field(default_factory=Counter)
    offered: float = 0.0  # the weight of the rounds in which it was drawn
    weight: float = 0.0  # and of those in which it delivered
    credited: float = 0.0
    distinctness: float = 0.0
    copied: float = 0.0
    # Sums of squares and products, over rounds, of the weight, the credit and its error.
    weight_squares: float = 0.0
    products: float = 0.0
    credit_squares: float = 0.0
    error_squares: float = 0.0

    def after(self, evidence: Evidence, seat: int, refusal: Refusal | None, *, used: bool) -> Self:
        """The standing after a round in which the seat was drawn."""
        refusals = self.refusals + Counter([refusal] if refusal else [])
        drawn = replace(self, drawn=self.drawn + 1, used=self.used + used, refusals=refusals)
        drawn = replace(drawn, offered=self.offered + evidence.weight)
        if (credit := evidence.credits.get(seat)) is None:
            return drawn
        return replace(
            drawn,
            weight=self.weight + evidence.weight,
            credited=self.credited + credit.usefulness,
            distinctness=self.distinctness + evidence.distinctness,
            copied=self.copied + credit.copies,
            weight_squares=self.weight_squares + evidence.weight * evidence.weight,
            products=self.products + evidence.weight * credit.usefulness,
            credit_squares=self.credit_squares + credit.usefulness * credit.usefulness,
            error_squares=self.error_squares + credit.error * credit.error,
        )

    @property
    def usefulness(self) -> float:
        """The weighted mean over its rounds. With no evidence it is 1, as for a typical seller."""
        return (self.credited + LEAST_EVIDENCE) / (self.weight + LEAST_EVIDENCE)

    @property
    def stderr(self) -> float:
        """The standard error of `usefulness`, from the steering rows and from how it has varied between rounds."""
        mean = self.usefulness
        scatter = max(self.credit_squares - 2 * mean * self.products + mean * mean * self.weight_squares, 0)
        return math.sqrt(scatter + self.error_squares) / (self.weight + LEAST_EVIDENCE)

    @property
    def copies(self) -> float:
        """How many keys seem to hold its rows, itself included."""
        return max(self.copied / self.distinctness, 1) if self.distinctness else 1.0

    @property
    def turns(self) -> float:
        """Its draws, less those that it missed, each of which counts by that round's weight."""
        return self.drawn * self.weight / self.offered if self.offered else 0.0


def relative_usefulness(standings: Mapping[int, Standing]) -> dict[int, float]:
    """Each seller's usefulness over that of the typical useful seller. Keys that share rows count as one."""
    own = {seat: max(standing.usefulness, 0) for seat, standing in standings.items()}
    votes = [min(own[seat], HALF_OF_TYPICAL) / standing.copies for seat, standing in standings.items()]
    typical = middle(list(own.values()), votes)
    return {seat: usefulness / typical if typical else 0.0 for seat, usefulness in own.items()}


HALF_OF_TYPICAL = 0.5
FAINT = 0.6


def merit(usefulness: float) -> float:
    """What an update of this relative usefulness is worth, where a typical one is worth 1.

    An update's gain is the square of its usefulness. Below FAINT it fades faster, as junk can reach half of that by
    chance. Above 1 it goes on along the tangent, as longer training raises usefulness much as more rows do.
    """
    if usefulness > 1:
        return 2 * usefulness - 1
    fading = min(usefulness / FAINT, 1)
    return usefulness * usefulness * fading * fading


def middle(values: Sequence[float], weights: Sequence[float]) -> float:
    """A weighted median that moves continuously with its inputs: the mean of the middle fifth of the weight."""
    total, below, result = math.fsum(weights), 0.0, 0.0
    for value, weight in sorted(zip(values, weights, strict=True)) if total else ():
        above = below + weight / total
        result += value * max(min(above, 0.6) - max(below, 0.4), 0) / 0.2
        below = above
    return result
