"""The [higas] table of a task file. Importing this imports neither torch nor numpy."""

from decimal import Decimal
from typing import Literal

from pydantic import Field

from trainer.base.schema import Schema
from trainer.data.recipe import Recipe, name_key

Rule = Literal["paper", "shapley"]


class HigasSettings(Schema):
    rule: Rule = Field("shapley", description="What pays R_model: paper (Eq. 12) or shapley (values on WAPE).")
    data_part: float = Field(0.5, ge=0, le=1, description="R_data's part of a reward, at both levels.")
    stations_part: float = Field(0.3, ge=0.0001, le=1, description="The stations' part of their company's reward.")
    forecast_price: Decimal = Field(gt=0, description="What a station is paid for a live forecast, in whole tokens.")

    def check(self, recipe: Recipe, metric: str) -> None:
        """Raises ValueError, for the validator of the spec that holds these settings."""
        needs = {
            'metric = "wape"': metric == "wape",
            "a horizon of 1 or more under [data]": recipe.horizon,
            "the target among the numbers of [data]": name_key(recipe.target or "") in map(name_key, recipe.numbers),
            'scaling = "buyer" under [data], as each company then scales its own target': recipe.scaling == "buyer",
            "train_until under [data], from when each company tests": recipe.train_until,
        }
        if lacking := [need for need, met in needs.items() if not met]:
            raise ValueError(f"a Hi-GAS task needs {lacking[0]}; set it")
