"""Hi-GAS as a pay rule: companies are paid for their data's quality and for the model, by Eq. 13 to 16."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from pydantic import Field

from trainer import pay_rule
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.higas.records import Reward, SelfReportedScores
from trainer.higas.rewards import of_companies, to_points
from trainer.higas.settings import HigasSettings
from trainer.pay.rule import ALL_POINTS, Award, PayRule, Round, Value

if TYPE_CHECKING:
    from trainer.data.source import Source
    from trainer.task.checkpoint import Checkpoint
    from trainer.task.spec import Spec
    from trainer.task.update import Update


class CompanyDetails(Schema):
    """What the rule publishes with each verdict, by seat."""

    figures: dict[int, SelfReportedScores] = Field({})  # each company's latest
    rewards: dict[int, Reward] = Field({})


def settings_of(spec: Spec) -> HigasSettings | None:
    """A task's [higas] table, or None if it is paid by another rule."""
    return HigasSettings.parse(spec.rule.settings, "[higas]") if spec.pay_rule is HigasRule else None


@dataclass(frozen=True)
class HigasRule(PayRule):
    """The task's valuation method values the companies. This rule remembers that method's memory."""

    seller_command = "higas company"
    trusts_sellers = True

    remembered: PayRule | None = None

    @classmethod
    def check_task(cls, spec: Spec) -> None:
        """The task must be a forecast that is scored by WAPE."""
        try:
            HigasSettings.parse(spec.rule.settings, "[higas]").check(spec.recipe, spec.metric)
        except InputError as error:
            raise ValueError(str(error)) from None

    @classmethod
    def accepts(cls, update: Update) -> bool:
        """A company sends what it measured on the rows that it trained on."""
        try:
            return SelfReportedScores.parse(update.figures, "the figures").rows == update.samples
        except InputError:
            return False

    @classmethod
    def simulated_seller(cls, source: Source, initial: Checkpoint, device: str) -> Callable[[Checkpoint, int], Update]:
        """A company with this history and no stations."""
        from trainer.higas.history import History
        from trainer.higas.site import Site

        return Site(History.read(source, initial.spec.recipe, initial.statistics), initial, device).seller()

    @property
    def exact(self) -> bool:
        """As the valuation method is."""
        return self._method.exact

    def values(self, played: Round, seed: int, strictness: float = 1.0) -> dict[int, Value]:
        """The valuation method's values."""
        return self._method.values(played, seed, strictness)

    def claims(self, played: Round, values: Mapping[int, Value]) -> dict[int, float]:
        """The valuation method's claims."""
        return self._method.claims(played, values)

    def award(self, played: Round, values: Mapping[int, Value], earlier: Award) -> Award:
        """Points also move with the companies' figures. A pool that nobody earned stays with the buyer."""
        latest = {seat: SelfReportedScores.parse(each, "the figures") for seat, each in played.figures.items()}
        figures = CompanyDetails.parse(earlier.details, "the last verdict").figures | latest
        counted = [seat for seat, each in played.standings.items() if each.used]
        settings = HigasSettings.parse(self.spec.rule.settings, "[higas]")
        rewards = of_companies(settings, figures, counted, self.claims(played, values), played.number)
        points = to_points(rewards, settings.rule, ALL_POINTS) or earlier.points
        details = CompanyDetails(figures=dict(sorted(figures.items())), rewards=rewards).model_dump(mode="json")
        return Award(points, ALL_POINTS - sum(points.values()) if points else 0, details)

    def after(self, played: Round, values: Mapping[int, Value]) -> Self:
        """The rule with the valuation method's new memory."""
        return replace(self, remembered=self._method.after(played, values))

    @property
    def _method(self) -> PayRule:
        return self.remembered or pay_rule(self.spec.valuation.method)(self.spec)
