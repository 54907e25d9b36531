"""From files to tensors. numpy and the readers are imported on first use, so that the settings stay light."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.data.examples import Examples
    from trainer.data.loading import fit, load

__all__ = ["Examples", "fit", "load"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("trainer.data.loading"), name)
