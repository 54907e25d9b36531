"""The public part of a task: what is trained, on what, and how it is judged. Importing this does not import torch."""

from typing import Any, Literal, Self, get_args

from pydantic import Field, JsonValue, model_validator

from trainer import PAY_RULES, pay_rule
from trainer.base.metrics import METRICS, MetricName
from trainer.base.schema import Schema
from trainer.data.recipe import Recipe
from trainer.models.graph import Graph
from trainer.training.settings import TrainingSettings

Method = Literal["aumann-shapley", "afs", "tmc", "single-cal", "multi-cal"]
TABLE_RULES = tuple(name for name in PAY_RULES if name not in get_args(Method))  # selected by a table of their name

MAX_BUNDLE_BYTES = 2**31
MAX_SAMPLES = 2**40
MAX_SCORING_FLOPS = 10**14


class ValuationSettings(Schema):
    """The [valuation] table of a task file."""

    method: Method = Field(
        "aumann-shapley", description="How sellers are valued: aumann-shapley, or afs, tmc, single-cal or multi-cal."
    )
    tolerance: float = Field(
        0.005, ge=0.0005, le=0.05, description="For afs and tmc: the largest sampling error wanted in a share."
    )


class RuleChoice(Schema):
    """The pay rule of a task. A member declines a task unless it has this very version of the rule."""

    name: str = Field(max_length=40)
    version: int
    settings: dict[str, JsonValue] = Field({}, max_length=100)  # the rule checks them


class Spec(Schema):
    """What every party must know of a task to train, score and pay alike."""

    version: Literal[2] = 2
    metric: MetricName
    min_samples: int = Field(1, ge=1, le=MAX_SAMPLES)
    recipe: Recipe
    graph: Graph
    training: TrainingSettings
    valuation: ValuationSettings = ValuationSettings()
    rule: RuleChoice

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, raw: Any) -> Any:
        """Version 1 trained in one pass, had a switch for guards, and kept a rule's settings under its name."""
        if not (isinstance(raw, dict) and raw.get("version") == 1):
            return raw
        training, valuation = raw.get("training"), raw.get("valuation")
        if not (isinstance(training, dict) and isinstance(valuation, dict)):
            return raw
        rule = {"name": valuation.get("method"), "version": 1}
        for name in TABLE_RULES:
            rule |= {"name": name, "settings": raw[name]} if raw.get(name) else {}
        return {name: value for name, value in raw.items() if name not in TABLE_RULES} | {
            "version": 2,
            "training": training | {"passes": 1},
            "valuation": {name: value for name, value in valuation.items() if name != "guards"},
            "rule": rule,
        }

    @property
    def pay_rule(self) -> Any:
        """The class of the task's pay rule."""
        return pay_rule(self.rule.name)

    @property
    def max_update_bytes(self) -> int:
        """The size above which an update is refused unread."""
        return self.graph.trained_bytes + self._header_bytes

    @property
    def max_checkpoint_bytes(self) -> int:
        """The same for a model file, whose header holds the spec as escaped JSON and three numbers for each input."""
        return self.graph.total_bytes + self._header_bytes + 2 * len(self.encode()) + 80 * self.recipe.numeric_inputs

    @property
    def _header_bytes(self) -> int:
        return 1024 + sum(256 + 6 * len(name) for name in self.graph.tensors)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.graph.check(self.recipe)
        self.training.check(self.graph)
        if self.rule.name not in PAY_RULES or self.rule.version != self.pay_rule.version:
            raise ValueError(
                f"the task pays by version {self.rule.version} of the rule {self.rule.name!r}, "
                "which this release does not have; upgrade fedmarket"
            )
        self.pay_rule.check_task(self)
        fitting = [name for name, metric in METRICS.items() if metric.classifies == self.recipe.classifies]
        if self.metric not in fitting:
            predicted = "classes" if self.recipe.classifies else "numbers"
            raise ValueError(f"{self.metric} does not score {predicted}; set metric to one of {', '.join(fitting)}")
        return self
