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
LEAST_EVIDENCE = 0.02  # a weight below this says nothing; a round that tells sellers apart weighs 10 to 1,000
CHANCE_GAIN = 8  # what a seller's gains can add up to by luck
EFFORT = 1.4  # usefulness can be this many times another's by longer training alone, which is not paid for
FAINT = 0.6  # junk reaches up to half of this usefulness


class Credit(Schema):
    """One round's measurement of one update. Each figure is multiplied by its weight, so that rounds add up."""

    usefulness: float = Field(ge=-MAX_CREDIT, le=MAX_CREDIT)  # times the round's weight; 1 is a typical update
    gain: float = Field(ge=0, le=MAX_CREDIT)  # what the update alone would gain on the steering rows; 1 is chance
    copies: float = Field(ge=0, le=MAX_CREDIT)  # keys that sent much the same, itself included; times `distinctness`


class Evidence(Schema):
    """What one round showed of its sellers."""

    weight: float = Field(0, ge=0, le=MAX_CREDIT)  # how well the round tells good updates from poor ones
    error: float = Field(0, ge=0, le=MAX_CREDIT)  # the standard error of a credit's usefulness
    gain: float = Field(0, ge=0, le=MAX_CREDIT)  # of a typical update
    distinctness: float = Field(0, ge=0, le=1)  # how well the round shows which keys share rows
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
    gain: float = 0.0
    typical_gain: float = 0.0  # in the same rounds
    distinctness: float = 0.0
    copied: float = 0.0  # its copies in each round, times that round's distinctness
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
            gain=self.gain + credit.gain,
            typical_gain=self.typical_gain + evidence.gain,
            distinctness=self.distinctness + evidence.distinctness,
            copied=self.copied + credit.copies,
            weight_squares=self.weight_squares + evidence.weight * evidence.weight,
            products=self.products + evidence.weight * credit.usefulness,
            credit_squares=self.credit_squares + credit.usefulness * credit.usefulness,
            error_squares=self.error_squares + evidence.error * evidence.error,
        )

    @property
    def known(self) -> bool:
        """Whether any round has shown something of the sellers, or of this one alone."""
        return self.weight > LEAST_EVIDENCE or self.gain > CHANCE_GAIN

    @property
    def usefulness(self) -> float:
        """The weighted mean of its credits, held within what the steering rows alone clearly show. 1 is typical."""
        typical = self.typical_gain + CHANCE_GAIN
        least = math.sqrt(max(self.gain - CHANCE_GAIN, 0) / typical) / EFFORT
        return min(max(self._mean, least), math.sqrt((self.gain + CHANCE_GAIN) / typical) * EFFORT)

    @property
    def stderr(self) -> float:
        """The standard error of `usefulness`, from the witnesses' precision and how it has varied between rounds."""
        mean = self._mean
        scatter = max(self.credit_squares - 2 * mean * self.products + mean * mean * self.weight_squares, 0)
        return math.sqrt(scatter + self.error_squares) / (self.weight + LEAST_EVIDENCE)

    @property
    def _mean(self) -> float:
        return (self.credited + LEAST_EVIDENCE) / (self.weight + LEAST_EVIDENCE)

    @property
    def copies(self) -> float:
        """How many keys seem to hold its rows, itself included."""
        return max(self.copied / self.distinctness, 1) if self.distinctness else 1.0

    @property
    def turns(self) -> float:
        """Its number of draws, times the part of those rounds' weight in which it delivered."""
        return self.drawn * self.weight / self.offered if self.offered else self.used


def relative_usefulness(standings: Mapping[int, Standing]) -> dict[int, float]:
    """Each seller's usefulness over that of the typical useful seller. Keys that share rows count as one."""
    own = {seat: max(standing.usefulness, 0) for seat, standing in standings.items()}
    votes = [min(own[seat], FAINT) / standing.copies for seat, standing in standings.items()]
    typical = middle(list(own.values()), votes)
    return {seat: usefulness / typical if typical else 0.0 for seat, usefulness in own.items()}


def merit(usefulness: float) -> float:
    """What an update of this relative usefulness is worth, where a typical one is worth 1.

    An update's gain is the square of its usefulness. Below FAINT it fades faster, so that junk earns next to
    nothing. Above 1 it goes on along the tangent, as longer training raises usefulness much as more rows do.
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
