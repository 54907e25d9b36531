"""A round's public outcome: numbers and codes, with no sentences. Importing this does not import torch."""

from typing import Annotated, Any

from pydantic import Field, JsonValue

from trainer.base.schema import Schema
from trainer.pay.rule import ALL_POINTS, Award, Value
from trainer.pay.standing import Evidence
from trainer.pay.statement import UNHELPFUL, Note, Statement
from trainer.task.refusal import WORDING, Refusal

MAX_SEATS = 1000
MAX_VERDICT_BYTES = 2**22

Seat = Annotated[int, Field(ge=0, lt=MAX_SEATS)]
Points = Annotated[int, Field(ge=0, le=ALL_POINTS)]


class Term(Schema):
    """A vector's term in a step. It is stretched from its own `length` to the length `size`."""

    size: float = Field(gt=0, le=1e30)
    length: float = Field(ge=1e-30, le=1e30)

    @property
    def coefficient(self) -> float:
        """What the vector is multiplied by."""
        return self.size / self.length


class Step(Schema):
    """How the next model follows from the last, exactly. With no `updates`, the model stays as it is."""

    updates: dict[Seat, Term] = Field({})
    momentum: Term | None = None  # the previous step
    cover: Term | None = None  # one of the buyer's own updates, which hides the sellers' from each other
    averages_statistics: bool = False  # as version 1 did with BatchNorm's running statistics, in place of a median


class Verdict(Schema):
    """Points and statements cover all rounds so far; the rest is about this round.

    Scores are in the metric's own units, on the pricing rows. `loss` is on the steering rows, and picks the best model.
    In the opening verdict, `score` is the starting model's and `best_score` is the baseline.
    """

    score: float
    best_score: float
    loss: float | None = None  # None only in version 1 reports
    improved: bool = False
    step: Step = Step()
    evidence: Evidence = Evidence()
    refusals: dict[Seat, Refusal] = Field({})
    points: dict[Seat, Points] = Field({})
    withheld: Points = 0
    details: dict[str, JsonValue] = Field({})  # the pay rule's own
    statements: dict[Seat, Statement] = Field({})
    notes: dict[Seat, Note] = Field({})  # why a seat was left out; only in version 1 reports

    @property
    def award(self) -> Award:
        """What the pay rule gave."""
        return Award(self.points, self.withheld, self.details)

    @property
    def values(self) -> dict[int, Value]:
        """The sellers' values, as the statements give them."""
        return {seat: Value(each.value, each.stderr, each.usefulness) for seat, each in sorted(self.statements.items())}

    @property
    def left_out(self) -> dict[int, str]:
        """The drawn seats that have no term in the step, each with the reason in words."""
        reasons = dict.fromkeys(self.evidence.credits.keys() - self.step.updates.keys(), UNHELPFUL)
        reasons |= {seat: WORDING[code] for seat, code in self.refusals.items()}
        return dict(sorted((reasons | self.notes).items()))

    def changed(self, **fields: Any) -> "Verdict":
        """A copy with other values in these fields."""
        return self.model_copy(update=fields)
