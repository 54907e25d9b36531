"""A seller's local training. torch is imported on first use, so that the settings and the privacy budget stay light."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.training.cost import TrainingCost, estimate
    from trainer.training.loop import train

__all__ = ["TrainingCost", "estimate", "train"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{'loop' if name == 'train' else 'cost'}"), name)
