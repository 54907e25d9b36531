"""Shapley values of sellers' updates. Importing the package does not import torch; using one of its names may."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.valuation.api import value_sellers
    from trainer.valuation.result import Valuation, to_shares
    from trainer.valuation.scoring import Readout, Score, score
    from trainer.valuation.shapley import exact_shapley, hoeffding_permutations

__all__ = [
    "Readout",
    "Score",
    "Valuation",
    "exact_shapley",
    "hoeffding_permutations",
    "score",
    "to_shares",
    "value_sellers",
]
_HOMES = {
    "Readout": "scoring",
    "Score": "scoring",
    "Valuation": "result",
    "exact_shapley": "shapley",
    "hoeffding_permutations": "shapley",
    "score": "scoring",
    "to_shares": "result",
    "value_sellers": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
