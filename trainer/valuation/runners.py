"""Three ways to run many mixes of a model's weights on the same rows. They give the same predictions.

`PlainRunner` calls the model. `LoopedRunner` and `BatchedRunner` replay a recording of its torch calls, and do the work
that no update affects only once.
"""

import threading
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from trainer.valuation import kernels
from trainer.valuation.recording import INPUT, Recording, TensorSlot, TorchCall, leaves, map_leaves
from trainer.valuation.stack import UpdateStack

Values = dict[str, Tensor]

CALL_COST = 600_000  # of one call from Python into torch, in multiply-adds
CACHE_VALUES = 1 << 19  # numbers in the widest tensor of one step, chosen to fit the processor's cache
MAX_KEPT_VALUES = 1 << 24  # the most numbers kept between steps

# Elementwise functions of one tensor, which work unchanged when it has a leading axis of mixes.
_POINTWISE = {"relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "tanh", "sigmoid", "softplus"}
_POINTWISE |= {"hardtanh", "hardswish", "hardsigmoid", "exp", "abs", "neg", "sin", "cos", "float", "clone"}
_DROPOUT = {"dropout", "dropout1d", "dropout2d"}
# These treat each channel alone, so mixes can be folded into the channels.
_CHANNELWISE = {"batch_norm", "max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d"}
_CHANNELWISE |= {"adaptive_avg_pool1d", "adaptive_avg_pool2d"}
_CONVOLUTIONS = {"conv1d", "conv2d"}
_BATCHABLE = _POINTWISE | _DROPOUT | _CHANNELWISE | _CONVOLUTIONS  # the rest go through vmap
_BATCHABLE |= {"linear", "layer_norm", "softmax", "log_softmax", "embedding", "matmul", "cat"}
_BATCHABLE |= {"add", "sub", "mul", "div", "pow", "clamp", "mean", "sum", "chunk", "split", "__getitem__", "__rsub__"}
_BATCHABLE |= {"view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "prelu"}


def _columns(output: Tensor, mixes: int, rows: int) -> Tensor:
    return output.reshape(mixes, rows, -1).mT


class PlainRunner:
    """Works for any model: sets its tensors to one mix after another, and calls it."""

    def __init__(self, stack: UpdateStack, recording: Recording) -> None:
        self.stack, self.lock = stack, threading.Lock()
        self.names = list(stack.stacked)
        size = sum(tensor.numel() for tensor in stack.tensors.values())
        self.row_cost = max(sum(call.cost for call in recording.calls), size, 1)  # see `ScoringCosts` for these three
        self.shared_cost: float = 0
        self.mix_cost = 2 * CALL_COST * len(list(stack.model.modules())) + self.mixing_cost(self.names)
        self.widest = recording.width(recording.calls)
        self.block = max(1, min(256, MAX_KEPT_VALUES // self.widest))

    def mixing_cost(self, names: Iterable[str]) -> float:
        """The cost of computing these tensors for one mix, in multiply-adds."""
        return 4 * sum(self.stack.stacked[name].numel() for name in names)

    def plan(self, mixes: int, rows: int) -> list[str]:
        """The names of the tensors that must be mixed for a job of this size."""
        return self.names

    def rows_per_block(self, mixes: int, names: list[str]) -> int:
        """How many rows to give `prepare` at a time."""
        return self.block

    def step(self, rows: int) -> int:
        """How many mixes `run` should be given with a block of this many rows."""
        return 16

    def kept(self, names: list[str]) -> int:
        """Roughly the most numbers that `prepare` returns for each row."""
        return self.widest

    def prepare(self, x: Tensor, names: list[str]) -> Values:
        """Do the work on a block of rows that all mixes share, and return its results for `run`."""
        return {INPUT: x}

    def run(self, shared: Values, mixes: Tensor, mixed: Values, rows: int) -> Tensor:
        """Predictions of shape (mixes, outputs, rows), from `prepare`'s results and the `mixed` tensors."""
        outputs = []
        with self.lock:
            for place in range(len(mixes)):
                for name, tensor in mixed.items():
                    self.stack.tensors[name].data = tensor[place]
                outputs.append(self.stack.model(shared[INPUT].clone()).clone())
        return _columns(torch.stack(outputs), len(mixes), rows)


class LoopedRunner(PlainRunner):
    """Replays the calls that updates affect, one mix at a time, with images laid out channels-last."""

    def __init__(self, stack: UpdateStack, recording: Recording) -> None:
        super().__init__(stack, recording)
        self.output, self.fixed, self.varying = recording.output, list[TorchCall](), list[TorchCall]()
        self.varies = set(stack.stacked)
        for call in recording.calls:
            varies = not self.varies.isdisjoint(call.reads)
            (self.varying if varies else self.fixed).append(call)
            self.varies.update(call.writes if varies else ())
        self.read = {recording.output, *(slot for call in self.varying for slot in call.reads)}
        self.last_reader = {slot: call for call in recording.calls for slot in call.reads if slot != recording.output}
        readers = Counter([recording.output, *(slot for call in recording.calls for slot in call.reads)])
        fresh = (call for call in self.varying if call.name in ("linear", "conv1d", "conv2d", "batch_norm", "add"))
        self.overwritable = {call.writes[0] for call in fresh if readers[call.writes[0]] == 1}
        self.names = [name for name in stack.stacked if name in self.read]
        self.row_cost = sum(call.cost for call in self.varying) + 1
        self.shared_cost = sum(call.cost for call in self.fixed)
        self.mix_cost = 2 * CALL_COST * len(self.varying) + self.mixing_cost(self.names)
        self.width = recording.width(self.varying)
        self.block = self._block(min(2 * CACHE_VALUES // self.widest, 2048))

    def _block(self, best_for_cache: int) -> int:
        """Each block reads all the weights again, so large weights call for more rows than the cache would."""
        weights = sum(self.stack.tensors[name].numel() for name in self.names)
        return max(
            1,
            min(max(best_for_cache, 16, int(min(512 * weights / self.row_cost, 256))), MAX_KEPT_VALUES // self.widest),
        )

    def _call(self, call: TorchCall, values: Values, rows: int) -> Any:
        if call.name == "relu" and self.overwritable.intersection(call.reads):
            return values[call.reads[0]].relu_()
        return self._apply(call, *call.arguments(values, rows))

    def _apply(self, call: TorchCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if call.name == "max_pool2d" and (window := kernels.pool_window(args, kwargs)):
            return kernels.max_pool(args[0], window)
        if call.name == "conv2d" and len(args) > 1:
            args = (args[0], kernels.channels_last(args[1]), *args[2:])
        return (Tensor.reshape if call.name == "view" else call.function)(*args, **kwargs)

    def _store(self, call: TorchCall, result: Any, values: Values, kept: Iterable[str] = ()) -> None:
        values.update(zip(call.writes, (leaf for leaf in leaves(result) if isinstance(leaf, Tensor)), strict=True))
        for slot in call.reads:
            if self.last_reader.get(slot) is call and slot not in kept:
                values.pop(slot, None)

    def prepare(self, x: Tensor, names: list[str]) -> Values:
        values = {INPUT: x}
        for call in self.fixed:
            self._store(call, self._call(call, values, len(x)), values, self.read)
        return values

    def run(self, shared: Values, mixes: Tensor, mixed: Values, rows: int) -> Tensor:
        outputs = []
        for place in range(len(mixes)):
            values = shared | {name: tensor[place] for name, tensor in mixed.items()}
            for call in self.varying:
                self._store(call, self._call(call, values, rows), values)
            outputs.append(values[self.output])
        return _columns(torch.stack(outputs), len(mixes), rows)


class BatchedRunner(LoopedRunner):
    """For dense and convolutional networks: every call handles many mixes, which form a new first axis.

    A linear layer whose input no update affects is linear in the mix. So it is computed once for each seller and its
    outputs are mixed, which takes one multiply-add per seller in place of one per input feature.
    """

    def __init__(self, stack: UpdateStack, recording: Recording) -> None:
        super().__init__(stack, recording)
        self.first_linears = {call.writes[0]: call for call in self.varying if self._is_first_linear(call)}
        rest = [call for call in self.varying if call.writes[0] not in self.first_linears]
        self.rest_names = [name for name in self.names if name == self.output or any(name in c.reads for c in rest)]
        layers = 1 + stack.sellers
        self.first_cost = sum(call.cost for call in self.first_linears.values())
        self.first_width = layers * sum(call.shape[1] for call in self.first_linears.values())
        self.convolves = any(call.name in _CONVOLUTIONS for call in self.varying)
        self.block = min(self._block(32 if self.convolves else 256), max(1, MAX_KEPT_VALUES // (self.first_width + 1)))
        names = self.plan(1 << 20, self.block)
        if names is not self.names:
            self.row_cost += self.first_width - self.first_cost
            self.shared_cost += layers * self.first_cost
        self.mix_cost = 2 * CALL_COST * len(self.varying) / self.step(min(64, self.block)) + self.mixing_cost(names)

    @property
    def applies(self) -> bool:
        """Whether this runner can batch every call that the updates affect."""
        return self.output in self.varies and all(call.name in _BATCHABLE for call in self.varying)

    def _is_first_linear(self, call: TorchCall) -> bool:
        if not _is_matrix_linear(call) or not isinstance(call.args[0], TensorSlot) or call.args[0].name in self.varies:
            return False
        return all(slot in self.stack.stacked for slot in call.reads[1:]) and isinstance(call.args[1], TensorSlot)

    def plan(self, mixes: int, rows: int) -> list[str]:
        """Leave out the first linear layers' tensors if mixing their outputs is cheaper for a job of this size."""
        once_a_seller = rows * ((1 + self.stack.sellers) * self.first_cost + mixes * self.first_width)
        once_a_mix = mixes * (rows * self.first_cost + self.mixing_cost(set(self.names) - set(self.rest_names)))
        worth_it = once_a_seller < once_a_mix and len(self.rest_names) < len(self.names)
        return self.rest_names if worth_it else self.names

    def rows_per_block(self, mixes: int, names: list[str]) -> int:
        """With few mixes, more rows fit in the cache."""
        return max(self.block, min(2048, 2 * CACHE_VALUES // max(mixes * self.width, self.kept(names))))

    def step(self, rows: int) -> int:
        """Convolutions get more mixes than fit the cache, since they need many channels to fill vector registers."""
        return max(
            1,
            min(4 * CACHE_VALUES // (rows * self.width), 8)
            if self.convolves
            else 2 * CACHE_VALUES // (rows * self.width),
        )

    def kept(self, names: list[str]) -> int:
        return self.widest + (self.first_width if names is self.rest_names else 0)

    def prepare(self, x: Tensor, names: list[str]) -> Values:
        values = super().prepare(x, names)
        for slot, call in self.first_linears.items() if names is self.rest_names else ():
            inputs, weight, bias = (*call.args, None)[:3]
            outputs = kernels.project(self.stack.stacked[weight.name], values[inputs.name]).contiguous()
            if isinstance(bias, TensorSlot):
                outputs += self.stack.stacked[bias.name][..., None]
            elif bias is not None:
                outputs[0] += bias[:, None]
            values[slot] = outputs
        return values

    def run(self, shared: Values, mixes: Tensor, mixed: Values, rows: int) -> Tensor:
        values = shared | mixed
        for call in self.varying:
            if (outputs := shared.get(call.writes[0])) is not None:
                result = (mixes.to(outputs.dtype) @ outputs.flatten(1)).view(len(mixes), -1, rows).mT
            elif _is_matrix_linear(call):
                result = kernels.linear(*call.arguments(values, rows)[0])
            elif call.name in _POINTWISE or (call.name in _DROPOUT and not call.kwargs.get("training", True)):
                result = self._call(call, values, rows)
            elif call.name in _CHANNELWISE or call.name in _CONVOLUTIONS:
                result = self._folded(call, values, rows, len(mixes))
            else:
                result = self._vectorised(call, values, rows)
            self._store(call, result, values)
        return _columns(values[self.output], len(mixes), rows)

    def _folded(self, call: TorchCall, values: Values, rows: int, mixes: int) -> Tensor:
        def each_mix(leaf: Any) -> Any:
            tensor = values[leaf.name] if isinstance(leaf, TensorSlot) else leaf
            if not isinstance(tensor, Tensor) or (isinstance(leaf, TensorSlot) and leaf.name in self.varies):
                return tensor
            return tensor.expand(mixes, *tensor.shape)

        (x, *args), kwargs = map_leaves(each_mix, (call.args, call.kwargs))
        if call.name in _CONVOLUTIONS:
            x = call.arguments(values, rows)[0][0]
            return kernels.convolve(call.function, x, *args, *(None, 1, 0, 1, 1)[len(args) - 1 :], **kwargs)
        args, kwargs = map_leaves(lambda leaf: leaf.flatten() if isinstance(leaf, Tensor) else leaf, (args, kwargs))
        return kernels.unfold(self._apply(call, (kernels.fold(x), *args), kwargs), mixes)

    def _vectorised(self, call: TorchCall, values: Values, rows: int) -> Any:
        varying = {slot: values[slot] for slot in call.reads if slot in self.varies}
        return torch.vmap(lambda one: self._call(call, values | one, rows))(varying)


def _is_matrix_linear(call: TorchCall) -> bool:
    return call.name == "linear" and len(call.shape) == 2 and not call.kwargs
