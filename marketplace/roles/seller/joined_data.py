"""Which data set a seat was taken with, and finding it again by its content."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np

from marketplace.home.atomic_files import write_private
from marketplace.roles.seller.policy import DataSet
from trainer.base.errors import InputError
from trainer.base.schema import Schema
from trainer.data.fingerprints import FINGERPRINT

SAMPLE = 256  # fingerprints that are saved
LEAST_KEPT = 0.5  # a file that holds less of a data set's rows is another one


class JoinedData(Schema):
    """A seat's `choice.json`. It is saved so that no later edit of the policy or of a file swaps the data unnoticed."""

    version: Literal[1, 2] = 2
    data: DataSet
    rows: int = 0  # different ones; like `sample`, absent from version 1
    sample: tuple[int, ...] = ()  # the lowest fingerprints, which are those of rows drawn at random

    @classmethod
    def of(cls, data: DataSet, prints: np.ndarray) -> Self:
        """The record of a data set whose rows have these fingerprints."""
        return cls(data=data.absolute(), rows=len(prints), sample=tuple(prints[:SAMPLE].tolist()))

    def kept_in(self, prints: np.ndarray) -> float:
        """The share of the joined rows that are among these fingerprints, as estimated from the sample."""
        return float(np.isin(np.array(self.sample, FINGERPRINT), prints).mean())


def find_joined(
    path: Path, candidates: Sequence[DataSet], prints_of: Callable[[DataSet], np.ndarray]
) -> tuple[DataSet, str | None]:
    """The candidate that is the data set saved at `path`, and a sentence on how its rows have changed, if they have.

    It must have the same settings and most of the same rows, wherever it lies and whatever it is called. Raises
    InputError if none does.
    """
    joined = JoinedData.parse(path.read_bytes(), str(path))
    alike = [candidate for candidate in candidates if candidate.settings == joined.data.settings]
    alike.sort(key=lambda candidate: candidate.path.resolve() != joined.data.path)
    problems = [] if alike else [f"{joined.data.path} has other settings than when the task was joined"]
    if joined.version == 1 and alike:  # it knew only the path, so the rows are those that lie there now
        if not joined.data.path.exists():
            raise InputError(f"{joined.data.path}, which joined the task, is gone; restore it, or delete {path}")
        unmoved = alike[0].path.resolve() == joined.data.path
        joined = JoinedData.of(joined.data, prints_of(alike[0] if unmoved else joined.data))
        write_private(path, joined.encode())
    for candidate in alike:
        try:
            prints = prints_of(candidate)
        except InputError as error:
            problems.append(str(error))
            continue
        kept = joined.kept_in(prints)
        change = (
            f"{candidate.path} has {len(prints):,} rows, with {kept:.0%} of the {joined.rows:,} that joined the task"
        )
        if kept >= LEAST_KEPT:
            return candidate, None if (kept, len(prints)) == (1, joined.rows) else change
        problems.append(change)
    raise InputError(f"{problems[0]}; restore the data, or delete {path} to go on with what the policy now has")
