"""A cheap surrogate for a game, in which every row's output is linear in the mix.

It serves as a control variate. It is sampled far more often than the real game, whose samples then only estimate the
difference between the two. A poor surrogate therefore costs time, but does not bias the values.
"""

from collections.abc import Sequence

import numpy as np
import torch

from trainer.valuation.game import Game, mixes_of
from trainer.valuation.runners import CACHE_VALUES
from trainer.valuation.sampler import ScoringCosts
from trainer.valuation.utility import ScoringJob

_REACH = 0.4  # slopes are measured this far along the line from the full coalition's mix to one seller's
MAX_VALUES = 1 << 25  # the most outputs that a LinearisedGame may store


def costs(game: Game) -> ScoringCosts:
    """What it costs to score the surrogate of `game`."""
    return ScoringCosts(row=(game.sellers + 64) * game.outputs + 128, shared=0, mix=0)


class LinearisedGame:
    """A `JobRunner` that scores the surrogate. Building it takes one pass over the rows per seller, and one more."""

    def __init__(self, game: Game, weights: np.ndarray) -> None:
        self.game, self.everyone = game, mixes_of(np.ones(game.sellers), weights)
        towards = self.everyone + _REACH * (np.eye(game.sellers) - self.everyone)
        outputs = game.predictions(np.concatenate([self.everyone[None], towards]))
        outputs[1:] = (outputs[1:] - outputs[0]) / _REACH
        self.outputs = outputs.nan_to_num_(0, 0, 0)

    def __call__(self, jobs: Sequence[ScoringJob]) -> list[np.ndarray]:
        return [self._totals(rows, mixes_of(members, weights)) for rows, members, weights in jobs]

    def _totals(self, rows: np.ndarray, mixes: np.ndarray) -> np.ndarray:
        row_ids = torch.from_numpy(rows).to(self.game.device)
        outputs = self.outputs.index_select(-1, row_ids).flatten(1)
        chunks = (
            self.game.with_start(mixes - self.everyone)
            .to(outputs.dtype)
            .split(CACHE_VALUES // 4 // outputs.shape[1] + 1)
        )
        predictions = ((chunk @ outputs).view(len(chunk), -1, len(rows)) for chunk in chunks)
        return torch.cat([self.game.targets.totals(piece, row_ids) for piece in predictions]).cpu().numpy()
