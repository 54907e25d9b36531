"""Shapley values of sellers' updates. Importing the package does not import torch; using one of its names may."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.valuation.api import value_game, value_sellers
    from trainer.valuation.game import Game, mixes_of, score
    from trainer.valuation.result import NotFinite, Valuation, to_shares
    from trainer.valuation.scoring import Readout, Score
    from trainer.valuation.shapley import exact_shapley, hoeffding_permutations

__all__ = [
    "Game",
    "NotFinite",
    "Readout",
    "Score",
    "Valuation",
    "exact_shapley",
    "hoeffding_permutations",
    "mixes_of",
    "score",
    "to_shares",
    "value_game",
    "value_sellers",
]
_HOMES = {
    "Game": "game",
    "NotFinite": "result",
    "Readout": "scoring",
    "Score": "scoring",
    "Valuation": "result",
    "exact_shapley": "shapley",
    "hoeffding_permutations": "shapley",
    "mixes_of": "game",
    "score": "game",
    "to_shares": "result",
    "value_game": "api",
    "value_sellers": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
