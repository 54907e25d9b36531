"""Records the torch calls that a model's forward pass makes, so that they can be rearranged.

The record is taken from a real pass, through a mode that belongs to the calling thread. torch.fx would patch
nn.Module for every thread of the process, and it rejects a forward pass that branches on a shape.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

INPUT = "<input>"
_METADATA = {"__get__", "__len__", "size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "is_complex"}
_ELEMENT_COST = 8  # of writing one number, in multiply-adds


class Untraceable(Exception):
    """The model cannot be replayed: its calls depend on more than the number of rows, or have hidden effects."""


@dataclass(frozen=True)
class TensorSlot:
    """Stands for a tensor: the input, an updated tensor by its name, or a call's result."""

    name: str


@dataclass(frozen=True)
class RowMultiple:
    """Stands for an integer that is a multiple of the number of rows."""

    times: int


@dataclass
class TorchCall:
    """One recorded call of a torch function, with placeholders for the arguments that vary."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reads: list[str]  # the slots among its arguments
    writes: list[str]  # the slots of its results
    shape: torch.Size  # of the first result, when recorded
    cost: float  # multiply-adds a row, roughly

    def arguments(self, values: Mapping[str, Tensor], rows: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call's args and kwargs, with tensors from `values` and the number of rows for the placeholders."""

        def fill(leaf: Any) -> Any:
            if isinstance(leaf, TensorSlot):
                return values[leaf.name]
            return leaf.times * rows if isinstance(leaf, RowMultiple) else leaf

        return map_leaves(fill, (self.args, self.kwargs))


@dataclass
class Recording:
    """The torch calls of one forward pass, in order, and the slot that holds its output."""

    calls: list[TorchCall]
    output: str
    rows: int  # in the recorded shapes

    def width(self, calls: list[TorchCall]) -> int:
        """The numbers per row in the largest result of these calls."""
        return max([1, *(call.shape.numel() // self.rows for call in calls)])


def leaves(tree: Any) -> Iterator[Any]:
    """Everything inside nested tuples, lists and dicts, in order."""
    if isinstance(tree, tuple | list | dict):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to the corresponding leaves of nested tuples, lists and dicts of the same structure."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple | list):
        branches = [map_leaves(function, *same) for same in zip(tree, *others, strict=True)]
        return branches if isinstance(tree, list) else tuple(branches)
    return function(tree, *others)


class _CallRecorder(TorchFunctionMode):
    def __init__(self, known: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.rows = len(known[INPUT])
        self.slots = {id(tensor): TensorSlot(name) for name, tensor in known.items()}
        self.calls: list[TorchCall] = []
        self.results = [known[INPUT]]  # kept alive, so that no id is used twice
        self.stale: set[int] = set()  # changed through another view of their memory
        self.read: set[int] = set()
        self.opaque = False  # whether the model did something that a replay would miss

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        given = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        self.read.update(map(id, given))
        result = func(*args, **kwargs)
        made = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
        if not made:  # the call read a tensor's values into Python, or assigned to them
            self.opaque |= bool(given) and name not in _METADATA
            return result
        if in_place := name.endswith("_") and not name.endswith("__"):  # replayed out of place: its input may be shared
            name = name[:-1]
            self.opaque |= not hasattr(Tensor, name)
            func = getattr(Tensor, name, func)
        self.opaque |= kwargs.get("out") is not None or not self.stale.isdisjoint(map(id, given))
        if in_place or kwargs.get("inplace"):
            base = _memory(made[0])
            self.stale |= {id(other) for other in self.results if other is not made[0] and _memory(other) == base}
        kwargs = {key: False if key == "inplace" else value for key, value in kwargs.items()}
        args, kwargs = map_leaves(lambda leaf: self.slots.get(id(leaf), leaf), (args, kwargs))
        reads = [leaf.name for leaf in leaves((args, kwargs)) if isinstance(leaf, TensorSlot)]
        writes = [f"<{len(self.results) + place}>" for place in range(len(made))]
        weights = [tensor for tensor in given if isinstance(tensor, nn.Parameter) and tensor.ndim > 1]
        fan_in = 0 if name == "embedding" else sum(weight.numel() for weight in weights) / _channels(name, made[0])
        cost = made[0].numel() * (_ELEMENT_COST + fan_in) / self.rows
        self.calls.append(TorchCall(name, func, args, kwargs, reads, writes, made[0].shape, cost))
        self.slots.update({id(tensor): TensorSlot(slot) for tensor, slot in zip(made, writes, strict=True)})
        self.results += made
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _channels(name: str, result: Tensor) -> int:
    return max(1, result.shape[1] if name.startswith("conv") else math.prod(result.shape[-1:]))


def _record(model: nn.Module, updated: Mapping[str, Tensor], x: Tensor) -> Recording:
    x = x.clone()
    with _CallRecorder({INPUT: x, **updated}) as recorder:
        output = model(x)
    if recorder.opaque or id(output) in recorder.stale or id(output) not in recorder.slots:
        raise Untraceable
    return Recording(recorder.calls, recorder.slots[id(output)].name, len(x))


def watch(model: nn.Module, x: Tensor) -> tuple[Any, set[int], Recording]:
    """Run the model once.

    Returns its output, the ids of the tensors that it used, and a recording that gives sizes and costs but cannot be
    replayed.
    """
    with _CallRecorder({INPUT: x}) as recorder:
        return model(x.clone()), recorder.read, Recording(recorder.calls, "", len(x))


def record(model: nn.Module, updated: Mapping[str, Tensor], x: Tensor) -> Recording:
    """Record the calls that lead to the model's output, for replay on any number of rows.

    It compares passes over two and three rows to find the integer arguments that grow with the number of rows.
    """
    two, three = _record(model, updated, x[:2]), _record(model, updated, x[:3])
    if [(call.name, call.reads) for call in two.calls] != [(call.name, call.reads) for call in three.calls]:
        raise Untraceable

    def general(first: Any, second: Any) -> Any:
        if first is second or (not isinstance(first, Tensor) and (first == second) is True):
            return first
        if isinstance(first, int) and first * 3 == second * 2:
            return RowMultiple(first // 2)
        raise Untraceable

    needed, calls = {two.output}, []
    for call, other in zip(two.calls[::-1], three.calls[::-1], strict=True):
        if needed.intersection(call.writes):
            call.args, call.kwargs = map_leaves(general, (call.args, call.kwargs), (other.args, other.kwargs))
            needed.update(call.reads)
            calls.append(call)
    return Recording(calls[::-1], two.output, two.rows)
