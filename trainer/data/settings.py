"""The [data] table of a task file."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from trainer.data.recipe import ImageSide, Recipe, RecipeSettings
from trainer.data.source import ReadingOptions, Source


class DataSettings(RecipeSettings, ReadingOptions):
    """The buyer's validation file, how to read it, and the recipe as far as the buyer wrote it."""

    validation: Path = Field(description="The buyer's own rows, which score the model. Only the committee reads them.")
    predicts: Literal["class", "number"] | None = Field(
        None, description="What the target is: class or number. Found from its values if left out."
    )
    inputs: Literal["numbers", "pixels", "tokens"] | None = Field(
        None, description="What an array holds: numbers, pixels (0 to 255) or tokens (indices for an embedding)."
    )
    image_size: tuple[ImageSide, ImageSide] | None = Field(
        None, description="Height and width that image files are resized to."
    )
    scaling: Literal["buyer", "site", "none"] | None = Field(
        None, description="Standardise inputs and target by the buyer's rows, by each site's own, or not at all."
    )

    def source(self, base_dir: Path) -> Source:
        """Return the validation file with its reading options. Relative paths start at `base_dir`."""
        options = {name: getattr(self, name) for name in ReadingOptions.model_fields}
        options["labels"] = self.labels and base_dir / self.labels.expanduser()
        return Source(path=base_dir / self.validation.expanduser(), **options)

    def recipe(self, **found: Any) -> Recipe:
        """Build the recipe from what the buyer wrote and what was `found` in the validation file."""
        written = {name: getattr(self, name) for name in RecipeSettings.model_fields}
        trains_after_validation_starts = self.train_since and self.since and self.train_since >= self.since
        if self.horizon and not (self.train_until or trains_after_validation_starts):
            written["train_until"] = self.since  # a forecast must not be trained on the period that scores it
        return Recipe.parse(written | found, "[data]")
