"""What a committee member remembers between rounds. All of it follows from the job, the updates and the verdicts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from trainer.base.tensors import Weights
from trainer.higas.records import SelfReportedScores
from trainer.round.scorer import Scorer
from trainer.round.verdict import Finding, Statement, Verdict
from trainer.task.checkpoint import Checkpoint
from trainer.task.spec import Spec

SCALED_TURN = 0.75
IDLE = (Finding.EMPTY, Finding.REPLAY, Finding.NOISE)
BAD = (Finding.OVERSIZED, Finding.USELESS, Finding.HARMFUL)
UNPAID = "no new points: more of its updates were useless or harmful than were used"
WORDING = {
    Finding.REFUSED: "not used in {rounds}: {refusal}",
    Finding.EMPTY: "dropped in {rounds}: the update changes nothing",
    Finding.OVERSIZED: "dropped in {rounds}: the update is over 10,000 times as long as the median",
    Finding.COPY: "dropped in {rounds}: the update is a near-copy of an earlier seat's, which is paid for both",
    Finding.REPLAY: "dropped in {rounds}: the update only repeats earlier global steps",
    Finding.NOISE: "dropped in {rounds}: beyond earlier global steps, the update cannot be told from noise",
    Finding.USELESS: "dropped in {rounds}: the seller's own model has learnt nothing, and does not help the average",
    Finding.HARMFUL: "dropped in {rounds}: the average is clearly better without the update",
    Finding.SUSPECT: "dropped in {rounds}: given the earlier updates, this one had to help clearly and did not",
    Finding.CLIPPED: "clipped in {rounds}: the update is over twice as long as the median",
    Finding.SCALED: "clipped in {rounds}, paid at three quarters: the update is too long for the samples behind it",
    Finding.CAPPED: "capped in {rounds}: the claimed samples are over twice the median",
    Finding.OVERCLAIMED: "capped in {rounds} at the median: the update is too short for the samples that it claims",
    Finding.HELD: "not used in {rounds}: the model stayed as it was, as the usable updates made no safe average",
}


@dataclass(frozen=True)
class Record:
    """What has become of one seller's updates."""

    used: int = 0
    turns: float = 0  # the rounds that are paid for
    findings: Counter[Finding] = field(default_factory=Counter)
    refusal: str = ""  # the latest

    def after(self, used: bool, findings: tuple[Finding, ...], refusal: str | None) -> Self:
        tally = self.findings + Counter(findings)
        turns = self.turns + used * (SCALED_TURN if Finding.SCALED in findings else 1)
        return replace(self, used=self.used + used, turns=turns, findings=tally, refusal=refusal or self.refusal)

    @property
    def suspect(self) -> bool:
        """More bad updates than used ones, or nothing but idle ones so far. Absence casts no suspicion."""
        counted = BAD if self.used else BAD + IDLE
        return sum(self.findings[finding] for finding in counted) > self.used

    @property
    def reasons(self) -> tuple[str, ...]:
        unpaid = (UNPAID,) if self.used and self.suspect else ()
        return unpaid + tuple(
            wording.format(rounds=f"{count} round" + "s" * (count > 1), refusal=self.refusal)
            for finding, wording in WORDING.items()
            if (count := self.findings[finding])
        )


@dataclass(frozen=True, eq=False)
class Influence:
    """How a seller pulled on the model. Both are sums over the rounds that used its update."""

    pull: Weights  # weight * (update - global step); all sellers' pulls add up to zero
    weight: float


@dataclass(frozen=True, eq=False)
class State:
    scorer: Scorer
    initial: Checkpoint
    current: Checkpoint
    best: Checkpoint
    baseline: float
    best_score: float
    round: int = 0  # the next to be decided; 0 is the opening
    steps: tuple[np.ndarray, ...] = ()  # sketches of the global steps
    influences: Mapping[int, Influence] = field(default_factory=dict)
    records: Mapping[int, Record] = field(default_factory=dict)
    points: Mapping[int, int] = field(default_factory=dict)
    statements: Mapping[int, Statement] = field(default_factory=dict)
    figures: Mapping[int, SelfReportedScores] = field(default_factory=dict)

    @property
    def spec(self) -> Spec:
        return self.current.spec

    def records_after(self, verdict: Verdict) -> dict[int, Record]:
        return dict(self.records) | {
            seat: self.records.get(seat, Record()).after(
                bool(verdict.coefficients.get(seat)), verdict.findings.get(seat, ()), verdict.refusals.get(seat)
            )
            for seat in sorted({*verdict.coefficients, *verdict.findings})
        }
