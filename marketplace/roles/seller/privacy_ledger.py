"""The privacy budget that each data set has spent, over all tasks, markets and restarts."""

from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import Field

from marketplace.home.atomic_files import write_private
from marketplace.roles.seller.policy import DataSet
from trainer.base.schema import Schema
from trainer.training.privacy import Budget
from trainer.training.settings import TrainingSettings


class SpentBudgets(Schema):
    """The content of `privacy.json`: what each data set has spent, by its label."""

    version: Literal[1] = 1
    budgets: dict[str, Budget] = Field({})


class PrivacyLedger:
    """Keeps count of the privacy that training has spent. All the processes of a home share it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "state" / "privacy.json"

    def budget(self, data: DataSet) -> Budget:
        """What a data set has spent so far."""
        return self._read().budgets.get(data.label, Budget())

    def allows(self, data: DataSet, settings: TrainingSettings, rows: int) -> bool:
        """Whether one more round of training stays within the data set's limit."""
        return data.privacy is None or self.budget(data).allows(data.privacy, settings, rows)

    def spend(self, data: DataSet, settings: TrainingSettings, rows: int) -> bool:
        """Book one round, or return False if it would pass the limit. Call this before the update is saved or sent."""
        if data.privacy is None:
            return True
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(self._path.with_suffix(".lock")):
            if allowed := self.allows(data, settings, rows):
                budgets = self._read().budgets | {data.label: self.budget(data).spend(data.privacy, settings, rows)}
                write_private(self._path, SpentBudgets(budgets=budgets).encode())
        return allowed

    def _read(self) -> SpentBudgets:
        return SpentBudgets.parse(self._path.read_bytes(), str(self._path)) if self._path.exists() else SpentBudgets()
