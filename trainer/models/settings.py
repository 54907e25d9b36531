"""The [model] table of a task file."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from trainer.base.schema import Schema

BUILT_IN = ("linear", "mlp", "cnn")
Width = Annotated[int, Field(ge=1, le=2**16)]


class ModelSettings(Schema):
    """Which model is trained, its starting weights, and which of its layers are frozen."""

    architecture: str = Field("mlp", description="linear, mlp, cnn, or your own torch model as my_model.py:build.")
    hidden: tuple[Width, ...] = Field((128,), max_length=32, description="Widths of the hidden layers of mlp and cnn.")
    channels: tuple[Width, ...] = Field(
        (8, 16), min_length=1, max_length=10, description="Channels of each convolution of cnn."
    )
    weights: str | None = Field(None, description="Starting weights: safetensors, or a state dict from torch.save.")
    frozen: tuple[str, ...] = Field((), description="Layers or tensors that are not trained, by name; * is a wildcard.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the random starting weights.")

    @model_validator(mode="after")
    def _known(self) -> Self:
        file, _, function = self.architecture.rpartition(":")
        if self.architecture not in BUILT_IN and not (file.endswith(".py") and function.isidentifier()):
            raise ValueError(f"{self.architecture!r} is not a model; use linear, mlp, cnn or my_model.py:build")
        return self
