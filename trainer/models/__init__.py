"""Models as data. torch is imported on first use of `create` or `build`, so that graphs and settings stay light."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.models.creation import create
    from trainer.models.network import build

__all__ = ["build", "create"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{'creation' if name == 'create' else 'network'}"), name)
