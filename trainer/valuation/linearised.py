"""A cheap stand-in for a game: every row's output taken as linear in the mix.

It is never trusted. It is sampled far more often than the real game, which is then only asked how it differs.
"""

from collections.abc import Sequence

import numpy as np
import torch

from trainer.valuation.game import Game, mixes_of
from trainer.valuation.runners import CACHE
from trainer.valuation.sampler import Costs
from trainer.valuation.utility import ValidationBundle

_REACH = 0.4  # slopes are taken this far along the way from everyone's mix to one seller's
MOST_NUMBERS = 1 << 25


def costs(game: Game) -> Costs:
    return Costs(row=(game.sellers + 64) * game.outputs + 128, shared=0, mix=0)


class Linearised:
    """Costs one pass over the rows for each seller, and one more."""

    def __init__(self, game: Game, weights: np.ndarray) -> None:
        self.game, self.everyone = game, mixes_of(np.ones(game.sellers), weights)
        towards = self.everyone + _REACH * (np.eye(game.sellers) - self.everyone)
        outputs = game.predictions(np.concatenate([self.everyone[None], towards]))
        outputs[1:] = (outputs[1:] - outputs[0]) / _REACH
        self.outputs = outputs.nan_to_num_(0, 0, 0)

    def __call__(self, jobs: Sequence[ValidationBundle]) -> list[np.ndarray]:
        return [self._totals(rows, mixes_of(members, weights)) for rows, members, weights in jobs]

    def _totals(self, rows: np.ndarray, mixes: np.ndarray) -> np.ndarray:
        require_rows = torch.from_numpy(rows).to(self.game.device)
        outputs = self.outputs.index_select(-1, require_rows).flatten(1)
        chunks = self.game.with_start(mixes - self.everyone).to(outputs.dtype).split(CACHE // 4 // outputs.shape[1] + 1)
        predictions = ((chunk @ outputs).view(len(chunk), -1, len(rows)) for chunk in chunks)
        return torch.cat([self.game.judge.totals(piece, require_rows) for piece in predictions]).cpu().numpy()
