"""What is published of each seller: numbers and codes, and the words for them. Importing this is light."""

from typing import Annotated, Any

from pydantic import Field

from trainer.base.schema import Schema
from trainer.task.refusal import WORDING, Refusal

UNHELPFUL = "the update was of too little use on the buyer's steering rows"
UNCREDITED = "no better model has been credited to it."
Count = Annotated[int, Field(ge=0, lt=2**16)]
Note = Annotated[str, Field(max_length=250)]


class Statement(Schema):
    """One seller's standing over all rounds so far. `value` is what it added, as its pay rule measures."""

    value: float = 0.0
    stderr: float = Field(0.0, ge=0)
    share: float = Field(0.0, ge=0, le=1)
    usefulness: float | None = Field(None, ge=0)  # 1 for a typical seller; None under a rule that does not pay by it
    copies: float = Field(1.0, ge=1)
    drawn: Count = 0
    used: Count = 0
    refusals: dict[Refusal, Count] = Field({})
    notes: tuple[Note, ...] = Field((), max_length=15)  # only in version 1 reports, which held sentences

    @property
    def share_stderr(self) -> float | None:
        """The standard error of the share, if the value gives one."""
        return min(self.share * self.stderr / self.value, 1.0) if self.value > 0 else None

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why some of its updates were not used."""
        counts = {WORDING[code]: count for code, count in sorted(self.refusals.items())}
        counts[UNHELPFUL] = self.drawn - self.used - sum(self.refusals.values())
        return self.notes + tuple(f"not used in {_rounds(n)}: {why}" for why, n in counts.items() if n > 0)

    @property
    def explanation(self) -> str:
        """Why it has its share, in a sentence or two."""
        delivered = self.drawn - sum(self.refusals.values())
        if not self.drawn:
            return ""
        if not delivered:
            return "It delivered no usable update."
        rounds = f"It delivered in {delivered} of {_rounds(self.drawn)}"
        if self.usefulness is None:
            return f"{rounds}, and " + (f"its Shapley value is {self.value:.3g}." if self.value else UNCREDITED)
        text = f"{rounds}, and its updates were {self.usefulness:.2f} times as useful as a typical seller's."
        if self.copies >= 1.25:
            text += f" They resemble other keys' so much that its pay is divided by {self.copies:.1f}."
        return text

    def shown(self) -> dict[str, Any]:
        """The statement as commands and pages give it."""
        names = ("value", "stderr", "share", "share_stderr", "explanation")
        return {name: getattr(self, name) for name in names} | {"reasons": list(self.reasons)}


def _rounds(count: int) -> str:
    return f"{count} round" + "s" * (count != 1)
