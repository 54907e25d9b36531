"""A task played on local files with no chain, and what the contract would pay for it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from marketplace.ethereum.tokens import Token
from marketplace.protocol import settlement
from marketplace.protocol.goal_check import goal_notes
from marketplace.protocol.offer import Offer
from marketplace.protocol.priced_score import never_falling
from marketplace.protocol.terms import ZERO_ADDRESS, Terms, to_chain_score
from marketplace.roles.buyer.publishing import terms_of
from trainer import data
from trainer.base.schema import Schema
from trainer.data.source import Source
from trainer.pay.statement import Statement
from trainer.round.state import State
from trainer.task.bundle import ValidationBundle
from trainer.task.checkpoint import Checkpoint
from trainer.task.task_file import TaskFile
from trainer.workflows import simulation

TOKEN = Token(ZERO_ADDRESS, "tokens", 18)
PRICING = ("budget", "target", "least_gain", "guaranteed", "stop_at_target")


class _Schedule(Schema):
    """What a simulation needs of [market], which may be missing or unfinished."""

    model_config = ConfigDict(extra="ignore")
    rounds: int = Field(Offer.model_fields["rounds"].default, ge=1, strict=True)
    per_round: int | None = Field(None, ge=1, strict=True)


def rehearse(
    path: Path,
    files: Sequence[Path],
    *,
    methods: Sequence[str],
    rounds: int | None,
    per_round: int | None,
    seed: int,
    device: str,
    scheduler: str | None,
    reading: Mapping[str, Any],
    progress: Callable[[str], None],
) -> tuple[dict[str, Any], Checkpoint]:
    """Play the task file at `path` with a seller for each of `files`. Return a report, and the best model.

    The first of `methods` pays, and the report's "methods" has the shares under each.
    """
    written = TaskFile.read(path)
    schedule = _Schedule.parse(written.market, "[market]")
    rounds, per_round = rounds or schedule.rounds, per_round or schedule.per_round
    bundle = ValidationBundle.from_task(written, path.parent)
    sources = [Source.from_options(file, reading) for file in files]
    rows = [data.load(source, bundle.spec.recipe, bundle.checkpoint.statistics) for source in sources]
    first = simulation.opened(bundle, device, scheduler)

    def sellers() -> list[simulation.Seller]:
        return [
            first.rule.simulated_seller(source, bundle.checkpoint, device) or simulation.honest(examples, device)
            for source, examples in zip(sources, rows, strict=True)
        ]

    names = list(dict.fromkeys(methods or [bundle.spec.valuation.method]))
    played = [name for name in names if name != "exact"] or [bundle.spec.valuation.method]
    found = {"exact": simulation.retrained_statements(first, sellers(), rounds, seed)} if "exact" in names else {}
    price, scores = _Price(written.market, first), []
    states = [simulation.paid_by(first, name) for name in played]
    for outcomes in simulation.play_together(states, sellers(), rounds, seed, per_round):
        found |= {name: dict(state.statements) for name, (state, _) in zip(played, outcomes, strict=True)}
        last, verdict = outcomes[0]
        scores.append(verdict.score)
        progress(f"round {len(scores)} of {rounds}: {bundle.spec.metric} {verdict.score:.4f}")
        price.decide(last)
        if price.ended:
            break

    statements = {name: [found[name].get(seat, Statement()) for seat in range(len(files))] for name in names}
    report = {
        "metric": bundle.spec.metric,
        "method": names[0],
        "baseline": last.baseline,
        "baseline_source": first.scorer.baseline_source,
        "score": last.best_score,
        "scores": scores,
        "price": price.tokens,
        "unpaid": price.why_unpaid(last),
        "sellers": [
            {"file": str(file), "samples": len(examples), **statement.shown(), "tokens": price.tokens * statement.share}
            for file, examples, statement in zip(files, rows, statements[names[0]], strict=True)
        ],
        "methods": {name: [statement.share for statement in each] for name, each in statements.items()},
        "notes": [*(() if methods else written.notes), *price.notes],
    }
    return report, last.best


class _Price:
    """Follows the price from round to round, as the committee and the contract would."""

    def __init__(self, market: Mapping[str, Any], opened: State) -> None:
        self.tokens, self.ended = 0.0, False
        self.notes: list[str] = []
        self._terms: Terms | None = None
        self._paid_at: int | None = None
        if {"budget", "target", "least_gain"} <= market.keys():
            written = {name: market[name] for name in PRICING if name in market}
            self._offer = Offer.parse(written | {"committee": ["nobody"]}, "[market]")
            self._terms = terms_of(self._offer, opened, ZERO_ADDRESS, TOKEN, self._offer.committee)
            self.notes = goal_notes(self._terms, opened)

    def decide(self, state: State) -> None:
        """Take in the state after another round."""
        if self._terms is None:
            return
        baseline, best = (to_chain_score(state.scorer.metric.signed(x)) for x in (state.baseline, state.best_score))
        best = never_falling(self._terms, baseline, self._paid_at, best)
        price, points = settlement.price(self._terms, baseline, best), sum(state.award.points.values())
        self.tokens = float(TOKEN.whole(price * points // (points + state.award.withheld or 1)))
        self.ended = self._offer.stop_at_target and price == self._terms.budget
        self._paid_at = best if self.tokens else None

    def why_unpaid(self, state: State) -> str | None:
        """Why the sellers would earn nothing, or None if they would earn something."""
        if self.tokens:
            return None
        if self._terms is None:
            return "the task file has no budget, target and least_gain under [market]"
        if not state.award.points:
            return "no seller's update was shown to be of use"
        return f"the best model does not beat the baseline by the least gain of {self._offer.least_gain:g}"
