"""Scores of a model under any mix of the sellers' updates, by the fastest way that the model allows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainer.base import devices
from trainer.base.errors import InputError
from trainer.valuation import recording
from trainer.valuation.runners import MAX_KEPT_VALUES, BatchedRunner, LoopedRunner, PlainRunner
from trainer.valuation.scoring import Readout, Score, ValidationTargets, finite_tensor
from trainer.valuation.stack import Updates, UpdateStack, first_line

_PROBE_ROWS = 8
_HEAP_BYTES = 30 << 20


def mixes_of(members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each coalition's coefficients: its members' weights over their sum, or all zero if it has no weight."""
    mixes = np.asarray(members) * np.asarray(weights, dtype=float)
    total = mixes.sum(-1, keepdims=True)
    return mixes / np.where(total > 0, total, 1.0)


def _close(first: Tensor, second: Tensor) -> bool:
    slack = max(1e-4, 4 * torch.finfo(first.dtype).eps if first.is_floating_point() else 0)
    return first.shape == second.shape and bool((first - second).abs().max() <= slack * first.abs().max())


class Game:
    """A model, the sellers' updates and a validation set, ready to score any mix of the updates.

    A mix is a vector with one coefficient for each update, and its model has the weights start + mix @ updates. The
    model is copied, and each update is read once. The arguments are those of `value_sellers`.
    """

    def __init__(
        self,
        model: nn.Module,
        updates: Updates,
        x: Any,
        y: Any,
        *,
        metric: str = "accuracy",
        readout: Readout | None = None,
        device: str = "cpu",
    ) -> None:
        # Freeing one large block raises glibc's mmap threshold. Later tensors then reuse heap memory, which is faster
        # than mapping fresh pages for each one.
        torch.empty(_HEAP_BYTES, dtype=torch.uint8)
        self.device = devices.resolve(device)
        self.targets = ValidationTargets(y, metric, readout, self.device)
        self.x = finite_tensor(x, "x").to(self.device)
        if self.x.ndim == 0 or len(self.x) != self.targets.rows:
            raise InputError(
                f"x has shape {tuple(self.x.shape)} and y {self.targets.rows} rows; give them the same number of rows"
            )
        with torch.no_grad(), devices.full_precision(self.device):
            self.stack = UpdateStack(model, updates, self.device)
            self.sellers, self.rows = self.stack.sellers, self.targets.rows
            floats = [tensor.dtype for tensor in self.stack.tensors.values() if tensor.is_floating_point()]
            if floats and self.x.is_floating_point():
                self.x = self.x.to(floats[0])
            self.outputs, plain = self._try_model(model)
            self.targets.check(self.outputs)
            self.separable = self._is_separable(plain)
        self.runner = self._fastest_runner(plain)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the runner, whose recording a cluster's worker makes again for itself."""
        return {name: value for name, value in vars(self).items() if name != "runner"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        with torch.no_grad(), devices.full_precision(self.device):
            plain = PlainRunner(self.stack, recording.watch(self.stack.model, self._probe_rows())[2])
        self.runner = self._fastest_runner(plain)

    def _probe_rows(self) -> Tensor:
        return self.x[torch.arange(_PROBE_ROWS) * self.rows // _PROBE_ROWS]

    def _try_model(self, original: nn.Module) -> tuple[int, PlainRunner]:
        """Run the model on a few rows. Returns its number of outputs, and the runner that works for any model."""
        x = self._probe_rows()
        try:
            output, read, sizes = recording.watch(self.stack.model, x)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"the model fails on x ({first_line(error)}); check x's shape and type") from error
        if not isinstance(output, Tensor) or output.shape[:1] != x.shape[:1]:
            raise InputError("the model does not return one tensor with a row for each of x; wrap it so that it does")
        if self.stack.stacked and not read.isdisjoint(map(id, original.parameters())):
            raise InputError(
                "the model reads its weights through a closure, so a copy of it would still use the original's; "
                "read them through self"
            )
        return output[0].numel(), PlainRunner(self.stack, sizes)

    def _probe(self, runner: PlainRunner, x: Tensor, names: list[str], count: int = 2) -> Tensor:
        """Predictions under `count` fixed mixes in which every update has a part."""
        mixes = self.with_start(mixes_of(np.random.default_rng(0).random((count, self.sellers)), np.ones(1)))
        return runner.run(runner.prepare(x, names), mixes, self.stack.mix(mixes, names), len(x))

    def _is_separable(self, plain: PlainRunner) -> bool:
        """Whether a row's prediction is independent of the rest of its batch. If not, all rows go in one batch."""
        x = self._probe_rows()
        whole, part = self._probe(plain, x, plain.names, 1), self._probe(plain, x[:3], plain.names, 1)
        return not whole.isfinite().all() or _close(whole[..., :3], part)

    def _fastest_runner(self, plain: PlainRunner) -> PlainRunner:
        """The fastest runner that gives the model's own predictions on a few rows."""
        x = self._probe_rows()
        # Not every model can be recorded and replayed. If that fails, calling the model itself still works.
        with (
            torch.no_grad(),
            devices.full_precision(self.device),
            suppress(recording.Untraceable, RuntimeError, TypeError, ValueError, IndexError),
        ):
            updated = {name: self.stack.tensors[name] for name in self.stack.stacked}
            recorded = recording.record(self.stack.model, updated, x)
            expected = self._probe(plain, x, plain.names)
            batched, looped = BatchedRunner(self.stack, recorded), LoopedRunner(self.stack, recorded)
            for runner in [batched, looped] if batched.applies else [looped]:
                with suppress(RuntimeError, TypeError):
                    if _close(expected, self._probe(runner, x, runner.plan(1 << 20, runner.block))):
                        return runner
        return plain

    def with_start(self, mixes: np.ndarray) -> Tensor:
        """The mixes with a first coefficient of 1 for the starting weights, as `UpdateStack.mix` takes them."""
        return torch.from_numpy(np.concatenate([np.ones((len(mixes), 1)), mixes], 1)).to(self.device)

    def _predict(self, rows: np.ndarray, mixes: np.ndarray) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield (a range of the mixes, row indices, their predictions), in pieces that fit the processor's cache."""
        runner, coefficients = self.runner, self.with_start(mixes)
        names = runner.plan(len(mixes), len(rows))
        count = max(1, round(len(rows) / runner.rows_per_block(len(mixes), names))) if self.separable else 1
        block = 2 * -(-len(rows) // (2 * count))  # even, so that every block splits into the same halves
        blocks = torch.from_numpy(rows).to(self.device).split(block)
        mixed_size = sum(self.stack.tensors[name].numel() for name in names) + 1
        step = max(1, min(runner.step(block), 2 * MAX_KEPT_VALUES // mixed_size))
        # Weights are mixed anew for each group of blocks, so a group is large enough to make that cheap.
        worthwhile = 8 * runner.mixing_cost(names) / runner.row_cost
        group = max(1, int(min(worthwhile, MAX_KEPT_VALUES / max(self.x[0].numel(), runner.kept(names))) // block))
        for first in range(0, len(blocks), group):
            shared = [
                (row_ids, runner.prepare(self.x.index_select(0, row_ids), names))
                for row_ids in blocks[first : first + group]
            ]
            for start in range(0, len(mixes), step):
                chunk = coefficients[start : start + step]
                mixed = self.stack.mix(chunk, names)
                for row_ids, values in shared:
                    yield slice(start, start + step), row_ids, runner.run(values, chunk, mixed, len(row_ids))

    def totals(self, rows: np.ndarray, mixes: np.ndarray) -> np.ndarray:
        """Each mix's loss summed over these rows, in the form of `ValidationTargets.totals`."""
        totals = torch.zeros(len(mixes), 2, dtype=torch.float64, device=self.device)
        with torch.no_grad(), devices.full_precision(self.device):
            for chunk, row_ids, predictions in self._predict(rows, mixes):
                totals[chunk] += self.targets.totals(predictions, row_ids)
        return totals.cpu().numpy()

    def predictions(self, mixes: Any) -> Tensor:
        """The model's output under each mix: (mixes, outputs, rows)."""
        mixes = finite_tensor(mixes, "a mix").cpu().double().numpy()
        if mixes.ndim != 2 or mixes.shape[1] != self.sellers:
            raise InputError(f"the mixes have shape {mixes.shape}; give each {self.sellers} coefficients")
        dtype = torch.promote_types(self.x.dtype, torch.float32)
        predictions = torch.empty(len(mixes), self.outputs, self.rows, dtype=dtype, device=self.device)
        with torch.no_grad(), devices.full_precision(self.device):
            for chunk, row_ids, piece in self._predict(np.arange(self.rows), mixes):
                predictions[chunk, :, row_ids] = piece.to(dtype)
        return predictions

    def losses(self, mixes: Any) -> np.ndarray:
        """Each row's loss (for accuracy, 1 if it is right) under each mix: (mixes, rows)."""
        rows = torch.arange(self.rows, device=self.device)
        return self.targets.losses(self.predictions(mixes), rows).double().cpu().numpy()

    def scores(self, mixes: Any) -> list[Score]:
        """The metric under each mix, in its natural units. NaN where the model's output is not finite."""
        return [self.targets.score(losses) for losses in self.losses(mixes)]


def score(model: nn.Module, x: Any, y: Any, metric: str, readout: Readout | None = None, device: str = "cpu") -> Score:
    """One model's score on (x, y) in the metric's units, with the standard error that comes from the choice of rows."""
    return Game(model, [], x, y, metric=metric, readout=readout, device=device).scores(np.zeros((1, 0)))[0]
