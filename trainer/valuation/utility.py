"""The utility of coalitions, scored on all rows or on slices of them, here or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from trainer.valuation import cluster
from trainer.valuation.game import Game, mixes_of
from trainer.valuation.result import NotFinite, Valuation, to_shares

ScoringJob = tuple[np.ndarray, np.ndarray, np.ndarray]  # row indices, coalitions, the sellers' weights
JobRunner = Callable[[Sequence[ScoringJob]], list[np.ndarray]]

_JOB_ROWS, _JOB_MIXES = 2048, 4096


def _totals(game: Game, rows: np.ndarray, members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return game.totals(rows, mixes_of(members, weights))


@contextmanager
def job_runner(game: Game, scheduler: str | None) -> Iterator[JobRunner]:
    """A function that runs scoring jobs, on the Dask cluster at `scheduler` or else here, with equal results."""
    if scheduler is None:
        yield lambda jobs: [_totals(game, *job) for job in jobs]
        return
    with cluster.connect(scheduler) as client:
        remote = client.scatter(game, broadcast=True, hash=False)
        yield lambda jobs: client.gather([client.submit(_totals, remote, *job, pure=False) for job in jobs])


class Utility:
    """Scores coalitions of the `n` sellers whose weight is positive, and counts the work.

    A seller of weight 0 changes no coalition's model, so its value is exactly 0.
    """

    def __init__(self, game: Game, weights: np.ndarray, run_jobs: JobRunner) -> None:
        self.game, self.weights, self.run_jobs = game, weights, run_jobs
        self.playing = weights > 0
        self.n = int(self.playing.sum())
        self.scored_rows = 0

    @property
    def evaluations(self) -> float:
        """The work so far, in passes of one model over all rows."""
        return self.scored_rows / self.game.rows

    def to_all_sellers(self, array: np.ndarray) -> np.ndarray:
        """Widen the last axis from the sellers of positive weight to all sellers, with zeros for the others."""
        wide = np.zeros((*array.shape[:-1], len(self.weights)), array.dtype)
        wide[..., self.playing] = array
        return wide

    def signed(self, totals: np.ndarray, rows: float) -> np.ndarray:
        """The metric, signed so that higher is better, from losses summed over `rows` rows."""
        return self.game.targets.metric.signed(self.game.targets.metric_value(totals / rows))

    def totals(self, slices: Sequence[np.ndarray], members: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """For each slice of rows, the summed loss of each of its coalitions: (slices, coalitions, 2).

        The last axis is that of `ValidationTargets.totals`.
        """
        jobs, places = [], []
        for place, (rows, coalitions) in enumerate(zip(slices, members, strict=True)):
            for row_ids in np.split(rows, range(_JOB_ROWS, len(rows), _JOB_ROWS)) if self.game.separable else [rows]:
                for first in range(0, len(coalitions), _JOB_MIXES):
                    jobs.append((row_ids, self.to_all_sellers(coalitions[first : first + _JOB_MIXES]), self.weights))
                    places.append((place, slice(first, first + _JOB_MIXES)))
        totals = np.zeros((len(slices), len(members[0]), 2))
        for where, result in zip(places, self.run_jobs(jobs), strict=True):
            totals[where] += result
        self.count_and_check(totals[..., 0], np.asarray(members), sum(map(len, slices)) * len(members[0]))
        return totals

    def count_and_check(self, totals: np.ndarray, members: np.ndarray, rows: int) -> None:
        """Count `rows` scored rows as work. Raises NotFinite for the smallest coalition whose loss is not finite."""
        self.scored_rows += rows
        if not np.isfinite(totals).all():
            failed = members[~np.isfinite(totals)]
            raise NotFinite(tuple(np.flatnonzero(self.to_all_sellers(failed[failed.sum(1).argmin()])).tolist()))

    def __call__(self, members: np.ndarray) -> np.ndarray:
        """The score of each coalition on all rows, signed so that higher is better."""
        return self.signed(self.totals([np.arange(self.game.rows)], [members])[0, :, 0], self.game.rows)

    def result(self, values: np.ndarray, errors: np.ndarray | None = None, capped: bool = False) -> Valuation:
        """The `Valuation` for these values.

        `errors` holds the standard errors of values and shares, or None if exact.
        """
        stderr, share_stderr = self.to_all_sellers(np.zeros((2, self.n)) if errors is None else errors)
        values = self.to_all_sellers(values)
        work = int(np.ceil(self.evaluations))
        return Valuation(values, to_shares(values), stderr, share_stderr, work, errors is None, capped)
