"""What coalitions are worth, on all rows or on slices of them, worked out here or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from trainer.valuation import cluster
from trainer.valuation.game import Game, mixes_of
from trainer.valuation.result import NotFinite, Valuation, to_shares

ValidationBundle = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, coalitions, weights
Spread = Callable[[Sequence[ValidationBundle]], list[np.ndarray]]

_JOB_ROWS, _JOB_MIXES = 2048, 4096


def _totals(game: Game, rows: np.ndarray, members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return game.totals(rows, mixes_of(members, weights))


@contextmanager
def workers(game: Game, scheduler: str | None) -> Iterator[Spread]:
    """A function that runs jobs. They are the same jobs with or without a cluster, so the results are too."""
    if scheduler is None:
        yield lambda jobs: [_totals(game, *job) for job in jobs]
        return
    with cluster.connect(scheduler) as client:
        remote = client.scatter(game, broadcast=True, hash=False)
        yield lambda jobs: client.gather([client.submit(_totals, remote, *job, pure=False) for job in jobs])


class Utility:
    """The game among the sellers that have weight. The others change no coalition, so their value is exactly 0."""

    def __init__(self, game: Game, weights: np.ndarray, spread: Spread) -> None:
        self.game, self.weights, self.spread = game, weights, spread
        self.playing = weights > 0
        self.n = int(self.playing.sum())
        self.scored_rows = 0

    @property
    def evaluations(self) -> float:
        return self.scored_rows / self.game.rows

    def widen(self, array: np.ndarray) -> np.ndarray:
        """From one entry for each seller that plays to one for each seller, along the last axis."""
        wide = np.zeros((*array.shape[:-1], len(self.weights)), array.dtype)
        wide[..., self.playing] = array
        return wide

    def signed(self, totals: np.ndarray, rows: float) -> np.ndarray:
        return self.game.judge.metric.signed(self.game.judge.natural(totals / rows))

    def totals(self, slices: Sequence[np.ndarray], members: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """For each slice of rows, the summed loss of each of its coalitions: (slices, coalitions, 2).

        The last axis is that of `Judge.totals`.
        """
        jobs, places = [], []
        for place, (rows, coalitions) in enumerate(zip(slices, members, strict=True)):
            for require_rows in (
                np.split(rows, range(_JOB_ROWS, len(rows), _JOB_ROWS)) if self.game.separable else [rows]
            ):
                for first in range(0, len(coalitions), _JOB_MIXES):
                    jobs.append((require_rows, self.widen(coalitions[first : first + _JOB_MIXES]), self.weights))
                    places.append((place, slice(first, first + _JOB_MIXES)))
        totals = np.zeros((len(slices), len(members[0]), 2))
        for where, result in zip(places, self.spread(jobs), strict=True):
            totals[where] += result
        self.account(totals[..., 0], np.asarray(members), sum(map(len, slices)) * len(members[0]))
        return totals

    def account(self, totals: np.ndarray, members: np.ndarray, rows: int) -> None:
        """Every score passes here: the work is counted, and a failure ends the valuation."""
        self.scored_rows += rows
        if not np.isfinite(totals).all():
            failed = members[~np.isfinite(totals)]
            raise NotFinite(tuple(np.flatnonzero(self.widen(failed[failed.sum(1).argmin()])).tolist()))

    def __call__(self, members: np.ndarray) -> np.ndarray:
        """The score of each coalition on all rows, signed so that higher is better."""
        return self.signed(self.totals([np.arange(self.game.rows)], [members])[0, :, 0], self.game.rows)

    def result(self, values: np.ndarray, errors: np.ndarray | None = None, capped: bool = False) -> Valuation:
        """`errors` holds the standard errors of the values and of the shares, unless they are exact."""
        stderr, share_stderr = self.widen(np.zeros((2, self.n)) if errors is None else errors)
        values = self.widen(values)
        work = int(np.ceil(self.evaluations))
        return Valuation(values, to_shares(values), stderr, share_stderr, work, errors is None, capped)
