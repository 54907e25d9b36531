"""How rows become tensors. A Recipe is public; the Statistics that go with it are not."""

import math
import unicodedata
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.data.source import MissingMarkers, Moment, Text

MAX_COLUMNS = 10_000
MAX_CLASSES = 10_000
MAX_SAMPLE_VALUES = 2**22

Steps = Annotated[int, Field(ge=1, le=100_000)]
Names = Annotated[tuple[Text, ...], Field(max_length=MAX_COLUMNS)]
ImageSide = Annotated[int, Field(ge=1, le=1024)]


def name_key(name: str) -> str:
    """Normalise the name of a column, category or class, so that case, spacing and Unicode form do not matter."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


class Range(Schema):
    """An interval that may be open at either end."""

    min: float | None = None
    max: float | None = None

    @property
    def limits(self) -> tuple[float, float]:
        """The lower and upper limit, with infinity for an open end."""
        return -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.limits[0] > self.limits[1]:
            raise ValueError("min is above max; swap them")
        return self


class RecipeSettings(Schema):
    """The part of a recipe that the buyer writes."""

    target: Text | None = Field(None, description="The column to predict.")
    classes: tuple[Text, ...] = Field((), max_length=MAX_CLASSES, description="The classes, in the outputs' order.")
    numbers: Names = Field((), description="Input columns that hold numbers.")
    categories: dict[Text, Names] = Field(
        {}, max_length=MAX_COLUMNS, description="Input columns that hold categories; [] takes the validation file's."
    )
    missing: MissingMarkers = ()
    ranges: dict[Text, Range] = Field(
        {}, max_length=MAX_COLUMNS, description="Values outside count as missing, as in age = {min = 0, max = 120}."
    )
    impute: Literal["mean", "median", "last", "drop"] = Field(
        "mean", description="For a missing input: mean, median, last (the value before it in time) or drop the row."
    )
    time: tuple[Text, ...] = Field(
        (), max_length=6, description="One column, a date and a time, or year, month, day, hour as far as they go."
    )
    series: Text | None = Field(None, description="The column that tells apart several time series in one file.")
    step: str | None = Field(
        None,
        pattern=r"^[1-9]\d{0,3}(s|min|h|d|w|mo|y)$",
        description="The unit of horizon and lags: 15min, 1h, 1d, 1mo.",
    )
    horizon: int = Field(0, ge=0, le=100_000, description="Predict the target this many steps after the row.")
    lags: dict[Text, Annotated[tuple[Steps, ...], Field(max_length=1000)]] = Field(
        {}, max_length=1000, description="More inputs: a column's values this many steps before the row."
    )
    calendar: tuple[Literal["hour", "weekday", "month", "yearday"], ...] = Field(
        (), max_length=4, description="More inputs, as cycles: hour, weekday, month, yearday."
    )
    reference: Text | None = Field(None, description="Learn the change from this column, which is also a baseline.")
    bounds: Range = Field(Range(), description="Predictions are held within these, as in {min = 0}.")
    train_since: Moment | None = Field(None, description="Sellers train on rows from this date on.")
    train_until: Moment | None = Field(None, description="Sellers train on rows whose target lies before this date.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        timed = ("series", "step", "horizon", "lags", "calendar", "train_since", "train_until")
        if not self.time and (need := [name for name in timed if getattr(self, name)]):
            raise ValueError(f"{need[0]} needs time; name the time column")
        if not self.step and (self.horizon or self.lags or self.impute == "last"):
            raise ValueError('horizon, lags and impute = "last" need time and step; add them, as in step = "1h"')
        inputs = [*self.numbers, *self.categories]
        for names in (inputs, self.classes, *self.categories.values()):
            if twice := [name for name, count in Counter(map(name_key, names)).items() if count > 1]:
                raise ValueError(f"{twice[0]} is listed twice; remove one")
        if self.target and not self.horizon and name_key(self.target) in map(name_key, [*inputs, self.reference or ""]):
            raise ValueError(f"the target {self.target} is also an input; remove it from the inputs, or set a horizon")
        numeric = set(map(name_key, [*self.numbers, *self.lags, self.target or "", self.reference or ""]))
        if stray := [name for name in self.ranges if name_key(name) not in numeric]:
            raise ValueError(
                f"ranges names {stray[0]}, which is not a numeric column of the recipe; correct or remove it"
            )
        if sum(map(len, self.lags.values())) > MAX_COLUMNS:
            raise ValueError(f"there are over {MAX_COLUMNS:,} lags; remove some")
        if self.classes and (self.reference or self.bounds != Range()):
            raise ValueError("reference and bounds are for predicting numbers, not classes; remove them")
        return self


class Recipe(RecipeSettings):
    """The complete, public description of how rows become tensors.

    It reveals only the validation rows' shape, column names, classes and categories.
    """

    version: Literal[1] = 1
    inputs: Literal["table", "numbers", "pixels", "tokens"] = "table"
    shape: tuple[Annotated[int, Field(ge=1)], ...] = Field((), max_length=4)  # of one sample; empty for a table
    scaling: Literal["buyer", "site", "none"] = "none"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample, as the model takes it."""
        if self.inputs != "table":
            return self.shape
        return (self.numeric_inputs + sum(map(len, self.categories.values())) + 2 * len(self.calendar),)

    @property
    def input_dtype(self) -> Literal["float32", "int64"]:
        """The type of the model's inputs."""
        return "int64" if self.inputs == "tokens" else "float32"

    @property
    def classifies(self) -> bool:
        """Whether the target is a class rather than a number."""
        return bool(self.classes)

    @property
    def outputs(self) -> int:
        """The number of model outputs: one per class, or one for a number."""
        return len(self.classes) or 1

    @property
    def has_reference(self) -> bool:
        """Whether the model predicts the change from a reference column."""
        return self.reference is not None

    @property
    def scaled_axis(self) -> int:
        """The axis of a sample that has a mean and a scale for each index: an image's channels, else the last."""
        return 0 if len(self.shape) > 2 else -1

    @property
    def numeric_inputs(self) -> int:
        """The number of inputs that have a mean, a scale and a fill in `Statistics`."""
        if self.inputs == "table":
            return len(self.numbers) + sum(map(len, self.lags.values()))
        return self.shape[self.scaled_axis] if self.inputs == "numbers" and self.scaling != "none" else 0

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.inputs == "table" and self.target is None:
            raise ValueError("a table needs a target; name the column to predict")
        if self.inputs != "table" and (self.target or self.numbers or self.categories or self.time or self.reference):
            raise ValueError("target, numbers, categories, time and reference are for tables; remove them")
        if not self.input_shape or not 0 < math.prod(self.input_shape) <= MAX_SAMPLE_VALUES:
            raise ValueError(f"a sample must have 1 to {MAX_SAMPLE_VALUES:,} inputs; change the columns or the size")
        if len(self.classes) == 1:
            raise ValueError("there is only one class; use validation data that has two or more")
        return self


class Statistics(Schema):
    """The scaling measured from one party's rows.

    An input becomes (value - mean) / scale. A missing value is first replaced by the input's fill.
    """

    means: tuple[float, ...] = ()
    scales: tuple[Annotated[float, Field(gt=0)], ...] = ()
    fills: tuple[float, ...] = ()
    target_mean: float = 0.0
    target_scale: float = Field(1.0, gt=0)

    def check_fits(self, recipe: Recipe) -> None:
        """Raise unless there is one mean, scale and fill for each of the recipe's numeric inputs."""
        if {len(self.means), len(self.scales), len(self.fills)} != {recipe.numeric_inputs}:
            raise InputError("the model's statistics do not fit its recipe; fetch the model again")
