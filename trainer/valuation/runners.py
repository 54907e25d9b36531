"""Three ways to run many mixes of a model's weights on the same rows. They give the same predictions.

`Plain` calls the model. `Looped` and `Batched` replay its tape, doing what no update affects only once.
"""

import threading
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from trainer.valuation import kernels
from trainer.valuation.stack import Stack
from trainer.valuation.tape import INPUT, Call, Slot, Tape, leaves, mapped

Values = dict[str, Tensor]

CALL_COST = 600_000  # of one call from Python into torch, in multiply-adds
CACHE = 1 << 19  # numbers in the widest tensor of one step
ROOM = 1 << 24  # numbers kept between steps

# With one tensor among their arguments, these need not know that it has gained an axis in front.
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


class Plain:
    """Any model: points its tensors at one mix after another, and calls it."""

    def __init__(self, stack: Stack, tape: Tape) -> None:
        self.stack, self.lock = stack, threading.Lock()
        self.names = list(stack.layers)
        size = sum(tensor.numel() for tensor in stack.tensors.values())
        self.row_cost = max(
            sum(call.cost for call in tape.calls), size, 1
        )  # of one row under one mix, in multiply-adds
        self.shared_cost: float = 0  # of one row, however many mixes follow
        self.mix_cost = 2 * CALL_COST * len(list(stack.model.modules())) + self.mixing_cost(self.names)
        self.widest = tape.width(tape.calls)
        self.block = max(1, min(256, ROOM // self.widest))

    def mixing_cost(self, names: Iterable[str]) -> float:
        return 4 * sum(self.stack.layers[name].numel() for name in names)

    def plan(self, mixes: int, rows: int) -> list[str]:
        """The tensors to be mixed for a job of this size."""
        return self.names

    def rows_a_block(self, mixes: int, names: list[str]) -> int:
        return self.block

    def step(self, rows: int) -> int:
        """How many mixes `run` should be given with a block of this many rows."""
        return 16

    def kept(self, names: list[str]) -> int:
        """At most about this many numbers a row come out of `prepare`."""
        return self.widest

    def prepare(self, x: Tensor, names: list[str]) -> Values:
        """The work on a block of rows that all mixes share."""
        return {INPUT: x}

    def run(self, shared: Values, mixes: Tensor, mixed: Values, rows: int) -> Tensor:
        """Predictions: (mixes, outputs, rows)."""
        outputs = []
        with self.lock:
            for place in range(len(mixes)):
                for name, tensor in mixed.items():
                    self.stack.tensors[name].data = tensor[place]
                outputs.append(self.stack.model(shared[INPUT].clone()).clone())
        return _columns(torch.stack(outputs), len(mixes), rows)


class Looped(Plain):
    """Replays the calls that updates affect, one mix at a time, with images laid out channels-last."""

    def __init__(self, stack: Stack, tape: Tape) -> None:
        super().__init__(stack, tape)
        self.output, self.fixed, self.varying = tape.output, list[Call](), list[Call]()
        self.varies = set(stack.layers)
        for call in tape.calls:
            varies = not self.varies.isdisjoint(call.reads)
            (self.varying if varies else self.fixed).append(call)
            self.varies.update(call.writes if varies else ())
        self.read = {tape.output, *(slot for call in self.varying for slot in call.reads)}
        self.last_reader = {slot: call for call in tape.calls for slot in call.reads if slot != tape.output}
        readers = Counter([tape.output, *(slot for call in tape.calls for slot in call.reads)])
        fresh = (call for call in self.varying if call.name in ("linear", "conv1d", "conv2d", "batch_norm", "add"))
        self.spare = {call.writes[0] for call in fresh if readers[call.writes[0]] == 1}  # may be overwritten
        self.names = [name for name in stack.layers if name in self.read]
        self.row_cost = sum(call.cost for call in self.varying) + 1
        self.shared_cost = sum(call.cost for call in self.fixed)
        self.mix_cost = 2 * CALL_COST * len(self.varying) + self.mixing_cost(self.names)
        self.width = tape.width(self.varying)
        self.block = self._block(min(2 * CACHE // self.widest, 2048))

    def _block(self, best_for_cache: int) -> int:
        """Each block reads all the weights again, so large weights call for more rows than the cache would."""
        weights = sum(self.stack.tensors[name].numel() for name in self.names)
        return max(1, min(max(best_for_cache, 16, int(min(512 * weights / self.row_cost, 256))), ROOM // self.widest))

    def _call(self, call: Call, values: Values, rows: int) -> Any:
        if call.name == "relu" and self.spare.intersection(call.reads):
            return values[call.reads[0]].relu_()
        return self._apply(call, *call.filled(values, rows))

    def _apply(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if call.name == "max_pool2d" and (window := kernels.pool_window(args, kwargs)):
            return kernels.max_pool(args[0], window)
        if call.name == "conv2d" and len(args) > 1:
            args = (args[0], kernels.channels_last(args[1]), *args[2:])
        return (Tensor.reshape if call.name == "view" else call.function)(*args, **kwargs)

    def _store(self, call: Call, result: Any, values: Values, kept: Iterable[str] = ()) -> None:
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


class Batched(Looped):
    """Dense and convolutional networks: every call handles many mixes, which form a new first axis.

    A linear layer whose input no update affects is linear in the mix. It is worked out once a seller and its outputs
    are mixed, at a cost of one multiply-add a seller in place of one an input feature.
    """

    def __init__(self, stack: Stack, tape: Tape) -> None:
        super().__init__(stack, tape)
        self.first = {call.writes[0]: call for call in self.varying if self._is_first(call)}
        rest = [call for call in self.varying if call.writes[0] not in self.first]
        self.rest_names = [name for name in self.names if name == self.output or any(name in c.reads for c in rest)]
        layers = 1 + stack.sellers
        self.first_cost = sum(call.cost for call in self.first.values())
        self.first_width = layers * sum(call.shape[1] for call in self.first.values())
        self.convolves = any(call.name in _CONVOLUTIONS for call in self.varying)
        self.block = min(self._block(32 if self.convolves else 256), max(1, ROOM // (self.first_width + 1)))
        names = self.plan(1 << 20, self.block)
        if names is not self.names:
            self.row_cost += self.first_width - self.first_cost
            self.shared_cost += layers * self.first_cost
        self.mix_cost = 2 * CALL_COST * len(self.varying) / self.step(min(64, self.block)) + self.mixing_cost(names)

    @property
    def applies(self) -> bool:
        return self.output in self.varies and all(call.name in _BATCHABLE for call in self.varying)

    def _is_first(self, call: Call) -> bool:
        if not _is_matrix_linear(call) or not isinstance(call.args[0], Slot) or call.args[0].name in self.varies:
            return False
        return all(slot in self.stack.layers for slot in call.reads[1:]) and isinstance(call.args[1], Slot)

    def plan(self, mixes: int, rows: int) -> list[str]:
        once_a_seller = rows * ((1 + self.stack.sellers) * self.first_cost + mixes * self.first_width)
        once_a_mix = mixes * (rows * self.first_cost + self.mixing_cost(set(self.names) - set(self.rest_names)))
        worth_it = once_a_seller < once_a_mix and len(self.rest_names) < len(self.names)
        return self.rest_names if worth_it else self.names

    def rows_a_block(self, mixes: int, names: list[str]) -> int:
        """Too few mixes to fill a step leave room for more rows."""
        return max(self.block, min(2048, 2 * CACHE // max(mixes * self.width, self.kept(names))))

    def step(self, rows: int) -> int:
        """A convolution needs many channels to fill the vector registers, more than it needs the fastest cache."""
        return max(1, min(4 * CACHE // (rows * self.width), 8) if self.convolves else 2 * CACHE // (rows * self.width))

    def kept(self, names: list[str]) -> int:
        return self.widest + (self.first_width if names is self.rest_names else 0)

    def prepare(self, x: Tensor, names: list[str]) -> Values:
        values = super().prepare(x, names)
        for slot, call in self.first.items() if names is self.rest_names else ():
            inputs, weight, bias = (*call.args, None)[:3]
            outputs = kernels.project(self.stack.layers[weight.name], values[inputs.name]).contiguous()
            if isinstance(bias, Slot):
                outputs += self.stack.layers[bias.name][..., None]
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
                result = kernels.linear(*call.filled(values, rows)[0])
            elif call.name in _POINTWISE or (call.name in _DROPOUT and not call.kwargs.get("training", True)):
                result = self._call(call, values, rows)
            elif call.name in _CHANNELWISE or call.name in _CONVOLUTIONS:
                result = self._folded(call, values, rows, len(mixes))
            else:
                result = self._vectorised(call, values, rows)
            self._store(call, result, values)
        return _columns(values[self.output], len(mixes), rows)

    def _folded(self, call: Call, values: Values, rows: int, mixes: int) -> Tensor:
        def each_mix(leaf: Any) -> Any:
            tensor = values[leaf.name] if isinstance(leaf, Slot) else leaf
            if not isinstance(tensor, Tensor) or (isinstance(leaf, Slot) and leaf.name in self.varies):
                return tensor
            return tensor.expand(mixes, *tensor.shape)

        (x, *args), kwargs = mapped(each_mix, (call.args, call.kwargs))
        if call.name in _CONVOLUTIONS:
            x = call.filled(values, rows)[0][0]
            return kernels.convolve(call.function, x, *args, *(None, 1, 0, 1, 1)[len(args) - 1 :], **kwargs)
        args, kwargs = mapped(lambda leaf: leaf.flatten() if isinstance(leaf, Tensor) else leaf, (args, kwargs))
        return kernels.unfold(self._apply(call, (kernels.fold(x), *args), kwargs), mixes)

    def _vectorised(self, call: Call, values: Values, rows: int) -> Any:
        varying = {slot: values[slot] for slot in call.reads if slot in self.varies}
        return torch.vmap(lambda one: self._call(call, values | one, rows))(varying)


def _is_matrix_linear(call: Call) -> bool:
    return call.name == "linear" and len(call.shape) == 2 and not call.kwargs
