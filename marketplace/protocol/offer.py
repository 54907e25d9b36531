"""The [market] table of a task file."""

import re
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from marketplace.protocol.terms import MAX_COMMITTEE, MAX_SELLERS
from trainer.base.schema import Schema

MAX_ALLOWED = 10_000
SECONDS = {"s": 1, "min": 60, "m": 60, "h": 3600, "d": 86_400}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(rf"(\d{{1,9}}) ?({'|'.join(SECONDS)})?", value.strip().lower())):
        raise ValueError('write a time as seconds, or as "30s", "10min", "2h" or "7d"')
    return int(match[1]) * SECONDS[match[2] or "s"]


def duration_text(seconds: int) -> str:
    """Write seconds in the largest unit that divides them: 7200 becomes "2h"."""
    unit = max((unit for unit, size in SECONDS.items() if seconds % size == 0), key=SECONDS.__getitem__)
    return f"{seconds // SECONDS[unit]}{unit}"


Duration = Annotated[int, BeforeValidator(_seconds), Field(ge=0, lt=2**32)]
Deadline = Annotated[int, BeforeValidator(_seconds), Field(gt=0, lt=2**24)]
Seats = Annotated[int, Field(ge=1, le=MAX_SELLERS)]


class Offer(Schema):
    """The buyer's terms as written in a task file, with amounts in whole tokens."""

    budget: Decimal = Field(gt=0, description="The most that the sellers earn, in whole tokens.")
    token: str | None = Field(None, description="The ERC-20's address. By default, the profile's.")
    target: float = Field(ge=0, description="The score that earns the whole budget.")
    stop_at_target: bool = Field(False, description="End the task at the target, and save the later rounds' fees.")
    least_gain: float = Field(ge=1e-9, description="Nothing is paid unless the model beats the baseline by this much.")
    guaranteed: float = Field(0.5, ge=0, le=1, description="The part of the budget that the least gain earns.")
    rounds: int = Field(10, ge=1, lt=2**16 - 1, description="The most rounds of training.")
    committee: tuple[str, ...] = Field(
        max_length=MAX_COMMITTEE, description="The aggregators, by address or name. They read the validation rows."
    )
    quorum: int | None = Field(None, description="Votes that make a decision. By default, a bare majority.")
    fee: Decimal = Field(Decimal(0), ge=0, description="For the committee, each round, on top of the budget.")
    bond: Decimal = Field(Decimal(0), ge=0, description="What a member loses if it lets a decision run out of time.")
    stake: Decimal = Field(Decimal(0), ge=0, description="What a seller loses if it never delivers.")
    min_sellers: Seats = Field(3, description="With fewer when enrolment ends, everything is returned.")
    max_sellers: Seats = Field(5, description="The task starts as soon as this many have joined.")
    per_round: Seats | None = Field(None, description="Sellers drawn a round. By default, all.")
    allow: tuple[str, ...] = Field((), max_length=MAX_ALLOWED, description="The only sellers that may join.")
    enrol_time: Deadline = Field(86_400, description="How long sellers and members have to join.")
    round_time: Deadline = Field(3600, description="How long sellers have to train. A round ends when all have posted.")
    decide_time: Deadline = Field(3600, description="How long the committee has to decide a round.")
    keep_time: Duration = Field(30 * 86_400, description="How long the files are kept after the task ends.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        size = len(self.committee)
        if not size:
            raise ValueError("the committee is empty; name its aggregators (see `fedmarket aggregator list`)")
        if self.quorum is not None and not size // 2 < self.quorum <= size:
            raise ValueError(f"quorum must be a majority of the committee; set it from {size // 2 + 1} to {size}")
        if max(self.min_sellers, self.per_round or 0) > self.max_sellers:
            raise ValueError("min_sellers and per_round cannot be over max_sellers; raise max_sellers")
        if 0 < len(self.allow) < self.min_sellers:
            raise ValueError("allow names fewer sellers than min_sellers; add some, or lower min_sellers")
        return self
