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
    """The calls depend on more than the number of rows."""


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor: the input, an updated tensor by its name, or a call's result."""

    name: str


@dataclass(frozen=True)
class PerRow:
    """Stands for an integer that is a multiple of the number of rows."""

    times: int


@dataclass
class Call:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reads: list[str]
    writes: list[str]
    shape: torch.Size  # of the first result, when recorded
    cost: float  # multiply-adds a row, roughly

    def filled(self, values: Mapping[str, Tensor], rows: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with what they stand for put in."""

        def fill(leaf: Any) -> Any:
            if isinstance(leaf, Slot):
                return values[leaf.name]
            return leaf.times * rows if isinstance(leaf, PerRow) else leaf

        return mapped(fill, (self.args, self.kwargs))


@dataclass
class Tape:
    calls: list[Call]
    output: str
    rows: int  # in the recorded shapes

    def width(self, calls: list[Call]) -> int:
        """Numbers a row in the largest result of these calls."""
        return max([1, *(call.shape.numel() // self.rows for call in calls)])


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple | list | dict):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def mapped(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function` applied to the leaves of trees of one shape."""
    if isinstance(tree, dict):
        return {key: mapped(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple | list):
        branches = [mapped(function, *same) for same in zip(tree, *others, strict=True)]
        return branches if isinstance(tree, list) else tuple(branches)
    return function(tree, *others)


class _Recorder(TorchFunctionMode):
    def __init__(self, known: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.rows = len(known[INPUT])
        self.slots = {id(tensor): Slot(name) for name, tensor in known.items()}
        self.calls: list[Call] = []
        self.results = [known[INPUT]]  # kept alive, so that no id is used twice
        self.stale: set[int] = set()  # changed through another view of their memory
        self.read: set[int] = set()
        self.opaque = False

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        given = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        self.read.update(map(id, given))
        result = func(*args, **kwargs)
        made = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
        if not made:  # a tensor's values went to Python, or were assigned to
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
        args, kwargs = mapped(lambda leaf: self.slots.get(id(leaf), leaf), (args, kwargs))
        reads = [leaf.name for leaf in leaves((args, kwargs)) if isinstance(leaf, Slot)]
        writes = [f"<{len(self.results) + place}>" for place in range(len(made))]
        weights = [tensor for tensor in given if isinstance(tensor, nn.Parameter) and tensor.ndim > 1]
        fan_in = 0 if name == "embedding" else sum(weight.numel() for weight in weights) / _channels(name, made[0])
        cost = made[0].numel() * (_ELEMENT_COST + fan_in) / self.rows
        self.calls.append(Call(name, func, args, kwargs, reads, writes, made[0].shape, cost))
        self.slots.update({id(tensor): Slot(slot) for tensor, slot in zip(made, writes, strict=True)})
        self.results += made
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _channels(name: str, result: Tensor) -> int:
    return max(1, result.shape[1] if name.startswith("conv") else math.prod(result.shape[-1:]))


def _record(model: nn.Module, updated: Mapping[str, Tensor], x: Tensor) -> Tape:
    x = x.clone()
    with _Recorder({INPUT: x, **updated}) as recorder:
        output = model(x)
    if recorder.opaque or id(output) in recorder.stale or id(output) not in recorder.slots:
        raise Untraceable
    return Tape(recorder.calls, recorder.slots[id(output)].name, len(x))


def watch(model: nn.Module, x: Tensor) -> tuple[Any, set[int], Tape]:
    """The model's output, the ids of the tensors that it handed to torch, and a tape that serves only for sizes."""
    with _Recorder({INPUT: x}) as recorder:
        return model(x.clone()), recorder.read, Tape(recorder.calls, "", len(x))


def record(model: nn.Module, updated: Mapping[str, Tensor], x: Tensor) -> Tape:
    """The calls that lead to the output. Passes over two and three rows show which integers count rows."""
    two, three = _record(model, updated, x[:2]), _record(model, updated, x[:3])
    if [(call.name, call.reads) for call in two.calls] != [(call.name, call.reads) for call in three.calls]:
        raise Untraceable

    def general(first: Any, second: Any) -> Any:
        if first is second or (not isinstance(first, Tensor) and (first == second) is True):
            return first
        if isinstance(first, int) and first * 3 == second * 2:
            return PerRow(first // 2)
        raise Untraceable

    needed, calls = {two.output}, []
    for call, other in zip(two.calls[::-1], three.calls[::-1], strict=True):
        if needed.intersection(call.writes):
            call.args, call.kwargs = mapped(general, (call.args, call.kwargs), (other.args, other.kwargs))
            needed.update(call.reads)
            calls.append(call)
    return Tape(calls[::-1], two.output, two.rows)
