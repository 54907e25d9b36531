"""What a committee member remembers between rounds. All of it follows from the bundle, the updates and the verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trainer.base.errors import InputError
from trainer.base.tensors import Weights
from trainer.pay.rule import Award, PayRule
from trainer.pay.standing import Standing
from trainer.pay.statement import Statement
from trainer.round.averaging import Terms, median, stepped
from trainer.round.scorer import Scorer
from trainer.round.verdict import Step, Verdict
from trainer.task.checkpoint import Checkpoint
from trainer.task.spec import Spec
from trainer.task.update import Update

RECENT_STEPS = 3


@dataclass(frozen=True, eq=False)
class State:
    """A task between two rounds."""

    scorer: Scorer
    rule: PayRule
    current: Checkpoint
    best: Checkpoint
    baseline: float
    best_score: float
    initial_loss: float | None = None  # on the steering rows, as the opening verdict gave it
    best_loss: float | None = None
    round: int = 0  # the next to be decided; 0 is the opening
    recent: tuple[Checkpoint, ...] = ()  # the models before the last few steps, the latest first
    standings: Mapping[int, Standing] = field(default_factory=dict)
    award: Award = field(default_factory=lambda: Award({}))
    statements: Mapping[int, Statement] = field(default_factory=dict)

    @property
    def spec(self) -> Spec:
        """The task's spec."""
        return self.current.spec

    @property
    def initial(self) -> Checkpoint:
        """The starting model."""
        return self.scorer.bundle.checkpoint

    def earlier_steps(self) -> list[Weights]:
        """The way to the current model from each recent one, and from the start. Anyone could send these."""
        origins = [*self.recent, *([self.initial] if self.recent and self.recent[-1] is not self.initial else [])]
        return [self.current.since(origin) for origin in origins]

    def cover(self) -> Weights | None:
        """This round's stage of the buyer's own training, as an update."""
        stages = [self.initial, *map(self.initial.with_weights, self.scorer.bundle.own_models)]
        if len(stages) == 1:
            return None
        stage = (self.round - 1) % (len(stages) - 1)
        return stages[stage + 1].since(stages[stage])

    def terms(self, updates: Mapping[int, Update], step: Step) -> tuple[Terms, Terms]:
        """The vectors of a step with their coefficients: for the learned tensors, and for the running statistics."""
        if missing := sorted(step.updates.keys() - updates.keys()):
            raise InputError(
                f"round {self.round} used seat {missing[0]}'s update, which is not at hand; fetch it again"
            )
        learned = [(updates[seat].delta, term.coefficient) for seat, term in sorted(step.updates.items())]
        running = list(learned)
        if learned and not step.averages_statistics:
            names, votes = self.spec.graph.statistics, [delta for delta, _ in learned]
            for own in self.scorer.bundle.own_models[-1:] if len(votes) == 2 else ():  # so that neither decides alone
                votes.append({name: own[name] - self.current.weights[name] for name in names})
            running = [(median(votes, names), 1.0)]
        if step.momentum and self.recent:
            learned.append((self.current.since(self.recent[0]), step.momentum.coefficient))
        if step.cover and (cover := self.cover()):
            learned.append((cover, step.cover.coefficient))
        return learned, running

    def model_after(self, updates: Mapping[int, Update], step: Step) -> Checkpoint:
        """The next model, the same to the last bit for every member."""
        return stepped(self.current, *self.terms(updates, step))

    def standings_after(self, verdict: Verdict) -> dict[int, Standing]:
        """Every seller's standing once the verdict stands, in the order of the seats."""
        drawn = {*verdict.evidence.credits, *verdict.refusals, *verdict.step.updates}
        standings = dict(self.standings) | {
            seat: self.standings.get(seat, Standing()).after(
                verdict.evidence, seat, verdict.refusals.get(seat), used=seat in verdict.step.updates
            )
            for seat in drawn
        }
        return dict(sorted(standings.items()))
