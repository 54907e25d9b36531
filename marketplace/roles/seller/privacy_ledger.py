"""The privacy budget that each data set has spent, over all tasks, markets and restarts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from filelock import FileLock
from pydantic import AfterValidator, ConfigDict, Field

from marketplace.home.atomic_files import write_private
from marketplace.roles.seller.policy import DataSet
from trainer.base.schema import Schema
from trainer.data.fingerprints import FINGERPRINT, fingerprints
from trainer.training.privacy import Budget
from trainer.training.settings import TrainingSettings


def _whole(packed: bytes) -> bytes:
    np.frombuffer(packed, FINGERPRINT)  # raises ValueError if it is cut short
    return packed


PackedFingerprints = Annotated[bytes, AfterValidator(_whole)]


class SpentBudgets(Schema):
    """The content of `privacy.json`: what was spent under each label, and on which rows. Version 1 had no rows."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    version: Literal[1, 2] = 2
    budgets: dict[str, Budget] = Field({})
    rows: dict[str, PackedFingerprints] = Field({})  # of every row that was ever trained on under the label

    def of(self, label: str, rows: np.ndarray) -> Budget:
        """The sum of what was spent under this label, and under any other that has, or may have, one of these rows."""
        related = [
            budget.divergences
            for other, budget in self.budgets.items()
            if other == label or other not in self.rows or np.isin(self._rows(other), rows, assume_unique=True).any()
        ]
        return Budget(divergences=tuple(map(sum, zip(Budget().divergences, *related, strict=True))))

    def with_entry(self, label: str, budget: Budget, rows: np.ndarray) -> "SpentBudgets":
        """A copy in which this label has spent `budget`, on its earlier rows and these."""
        packed = np.union1d(self._rows(label), rows).astype(FINGERPRINT).tobytes()
        return SpentBudgets(budgets=self.budgets | {label: budget}, rows=self.rows | {label: packed})

    def _rows(self, label: str) -> np.ndarray:
        return np.frombuffer(self.rows.get(label, b""), FINGERPRINT)


class PrivacyLedger:
    """Keeps count of the privacy that training has spent. All the processes of a home share it.

    A data set is known by its label and by its rows, so neither a new name nor new content gives it a new budget.
    In each method, `prints` are the fingerprints of its whole rows, and `rows` is the number that a task trains on.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / "state" / "privacy.json"

    def budget(self, data: DataSet) -> Budget:
        """What a data set has spent so far. This reads its file."""
        return self._read().of(data.label, fingerprints(data))

    def allows(self, data: DataSet, prints: np.ndarray, settings: TrainingSettings, rows: int) -> bool:
        """Whether one more round of training stays within the data set's limit."""
        return data.privacy is None or self._read().of(data.label, prints).allows(data.privacy, settings, rows)

    def spend(self, data: DataSet, prints: np.ndarray, settings: TrainingSettings, rows: int) -> bool:
        """Book one round, or return False if it would pass the limit. Call this before the update is saved or sent."""
        if data.privacy is None:
            return True
        with self._locked() as spent:
            if allowed := spent.of(data.label, prints).allows(data.privacy, settings, rows):
                own = spent.budgets.get(data.label, Budget()).spend(data.privacy, settings, rows)
                write_private(self._path, spent.with_entry(data.label, own, prints).encode())
        return allowed

    def without_rows(self) -> list[str]:
        """The labels from version 1 whose rows are not known yet. What they spent counts against every data set."""
        spent = self._read()
        return [label for label in spent.budgets if label not in spent.rows]

    def add_rows(self, label: str, prints: np.ndarray) -> None:
        """Record the rows on which a label from version 1 spent its budget."""
        with self._locked() as spent:
            write_private(self._path, spent.with_entry(label, spent.budgets[label], prints).encode())

    @contextmanager
    def _locked(self) -> Iterator[SpentBudgets]:
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(self._path.with_suffix(".lock")):
            yield self._read()

    def _read(self) -> SpentBudgets:
        return SpentBudgets.parse(self._path.read_bytes(), str(self._path)) if self._path.exists() else SpentBudgets()
