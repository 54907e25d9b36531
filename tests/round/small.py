"""Tasks that are small enough to play many times."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from trainer import data
from trainer.data.source import Source
from trainer.task.bundle import ValidationBundle
from trainer.task.update import Update
from trainer.workflows.simulation import honest, opened, paid_by, play

SELLERS = 12


@dataclass
class Task:
    folder: Path

    @classmethod
    def saved(cls, folder, x, y, validation, each, top, model):
        np.savez(folder / "validation.npz", x=x[:validation], y=y[:validation])
        for seat in range(SELLERS):
            rows = slice(validation + seat * each, validation + (seat + 1) * each)
            np.savez(folder / f"{seat}.npz", x=x[rows], y=y[rows])
        text = f'version = 2\n{top}\nmin_samples = 10\n[data]\nvalidation = "validation.npz"\n[model]\n{model}\n'
        (folder / "task.toml").write_text(text)
        return cls(folder)

    @cached_property
    def bundle(self):
        return ValidationBundle.from_file(self.folder / "task.toml")

    @cached_property
    def rows(self):
        recipe, statistics = self.bundle.spec.recipe, self.bundle.checkpoint.statistics
        return [data.load(Source(path=self.folder / f"{seat}.npz"), recipe, statistics) for seat in range(SELLERS)]

    def sellers(self, count):
        return [honest(rows) for rows in self.rows[:count]]

    def state(self, method="aumann-shapley"):
        return paid_by(opened(self.bundle), method)

    def updates(self, state, count):
        return {
            seat: seller(state.current, 100 * state.round + seat) for seat, seller in enumerate(self.sellers(count))
        }

    def after(self, sellers, rounds=3, per_round=None, method="aumann-shapley"):
        return list(play(self.state(method), sellers, rounds, per_round=per_round))[-1][0]


def times(update, factor):
    return Update(update.samples, {name: change * factor for name, change in update.delta.items()})


def shares(state):
    return np.array([statement.share for _, statement in sorted(state.statements.items())])
