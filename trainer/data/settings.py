"""The [data] table of a task file."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from trainer.data.recipe import Preparation, Recipe, Side
from trainer.data.source import ReadingOptions, Source


class DataSettings(Preparation, ReadingOptions):
    validation: Path = Field(description="The buyer's own rows, which score the model. Only the committee reads them.")
    predicts: Literal["class", "number"] | None = Field(
        None, description="What the target is: class or number. Found from its values if left out."
    )
    inputs: Literal["numbers", "pixels", "tokens"] | None = Field(
        None, description="What an array holds: numbers, pixels (0 to 255) or tokens (indices for an embedding)."
    )
    image_size: tuple[Side, Side] | None = Field(None, description="Height and width that image files are resized to.")
    scaling: Literal["buyer", "site", "none"] | None = Field(
        None, description="Standardise inputs and target by the buyer's rows, by each site's own, or not at all."
    )

    def source(self, base_dir: Path) -> Source:
        options = {name: getattr(self, name) for name in ReadingOptions.model_fields}
        options["labels"] = self.labels and base_dir / self.labels.expanduser()
        return Source(path=base_dir / self.validation.expanduser(), **options)

    def recipe(self, **found: Any) -> Recipe:
        """What the buyer wrote, completed by what was `found` in the validation file."""
        written = {name: getattr(self, name) for name in Preparation.model_fields}
        later = self.train_since and self.since and self.train_since >= self.since
        if self.horizon and not (self.train_until or later):
            written["train_until"] = self.since  # a forecast must not be trained on the period that scores it
        return Recipe.parse(written | found, "[data]")
