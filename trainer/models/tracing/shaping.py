"""Rules for functions that move values about: reshaping, indexing, joining, padding."""

import itertools
from typing import Any

import torch
from torch import Tensor

from trainer.models import operations as ops
from trainer.models.tracing.writer import GraphWriter, Ref, dtype_name, rule
from trainer.models.values import require


@rule("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def _reshape(g: GraphWriter, x: Any, *args: Any, **kwargs: Any) -> Ref:
    return g.reshape(x, g.result.shape)


@rule("expand", "expand_as", "broadcast_to")
def _expand(g: GraphWriter, x: Any, *args: Any, **kwargs: Any) -> Ref:
    return g.expand(x, g.result.shape)


@rule("repeat", "tile")
def _repeat(g: GraphWriter, x: Ref, *args: Any, **kwargs: Any) -> Ref:
    x = g.reshape(x, (1,) * (g.result.ndim - x.ndim) + x.shape)
    for axis, size in enumerate(g.result.shape):
        x = _repeated(g, x, axis, size // x.shape[axis], axis)
    return x


@rule("repeat_interleave")
def _repeat_interleave(g: GraphWriter, x: Ref, repeats: Any, dim: int) -> Ref:
    require(isinstance(repeats, int), "repeats must be a Python int")
    return _repeated(g, x, dim % x.ndim, repeats, dim % x.ndim + 1)


def _repeated(g: GraphWriter, x: Ref, axis: int, times: int, place: int) -> Ref:
    """`x` repeated along `axis`: as a whole if `place` is that axis, and element by element if it is the next."""
    copies = g.expand(g.unsqueeze(x, place), (*x.shape[:place], times, *x.shape[place:]))
    return g.reshape(copies, (*x.shape[:axis], x.shape[axis] * times, *x.shape[axis + 1 :]))


@rule("permute")
def _permute(g: GraphWriter, x: Ref, *axes: Any, dims: Any = None) -> Ref:
    return g.permute(x, dims or (axes if isinstance(axes[0], int) else axes[0]))


@rule("t", "T")
def _reversed(g: GraphWriter, x: Ref) -> Ref:
    return g.permute(x, range(x.ndim)[::-1])


@rule("movedim", "moveaxis")
def _movedim(g: GraphWriter, x: Ref, source: int, destination: int) -> Ref:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return g.permute(x, axes)


rule("transpose", "swapaxes", "swapdims", "mT")(GraphWriter.transpose)


@rule("cat", "concat", "concatenate")
def _cat(g: GraphWriter, tensors: Any, dim: int = 0) -> Ref:
    return g.concat(tensors, dim)


@rule("hstack")
def _hstack(g: GraphWriter, tensors: Any) -> Ref:
    return g.concat(tensors, int(g.result.ndim > 1))


@rule("stack")
def _stack(g: GraphWriter, tensors: Any, dim: int = 0) -> Ref:
    return g.concat([g.unsqueeze(x, dim) for x in tensors], dim)


@rule("chunk", "split", "split_with_sizes", "tensor_split")
def _split(g: GraphWriter, x: Ref, how: Any = None, dim: int = 0, **keywords: Any) -> list[Ref]:
    ends = itertools.accumulate((part.shape[dim] for part in g.result), initial=0)
    return [g.slice(x, dim, start, stop) for start, stop in itertools.pairwise(ends)]


@rule("unbind")
def _unbind(g: GraphWriter, x: Ref, dim: int = 0) -> list[Ref]:
    return [_select(g, x, dim, index) for index in range(x.shape[dim])]


@rule("narrow")
def _narrow(g: GraphWriter, x: Ref, dim: int, start: int, length: int) -> Ref:
    start %= x.shape[dim]
    return g.slice(x, dim, start, start + length)


@rule("select")
def _select(g: GraphWriter, x: Ref, dim: int, index: int) -> Ref:
    return _narrow(g, x, dim, index, 1)


@rule("gather")
def _gather(g: GraphWriter, x: Any, dim: int, index: Any) -> Ref:
    return g.add(ops.Gather, x, index, axis=dim % x.ndim)


@rule("index_select")
def _take(g: GraphWriter, x: Any, dim: int, index: Any) -> Ref:
    """Select along one axis, at a list of indices that is the same for every row."""
    dim, index = dim % x.ndim, index if isinstance(index, Ref) else torch.as_tensor(index)
    if isinstance(index, Tensor) and index.dtype == torch.bool:
        index = index.nonzero().squeeze(1)
    require(index.ndim == 1 and g.as_ref(index).dtype == "int64", "its index is not a one-dimensional list of integers")
    index = g.reshape(index, [index.shape[0] if axis == dim else 1 for axis in range(x.ndim)])
    return _gather(g, x, dim, g.expand(index, (*x.shape[:dim], index.shape[dim], *x.shape[dim + 1 :])))


@rule("flip")
def _flip(g: GraphWriter, x: Ref, *axes: Any, dims: Any = None) -> Ref:
    for axis in dims or (axes if isinstance(axes[0], int) else axes[0]):
        x = _take(g, x, axis, list(range(x.shape[axis]))[::-1])
    return x


@rule("roll")
def _roll(g: GraphWriter, x: Ref, shifts: Any, dims: Any) -> Ref:
    for shift, axis in [(shifts, dims)] if isinstance(shifts, int) else zip(shifts, dims, strict=True):
        x = _take(g, x, axis, torch.arange(x.shape[axis]).roll(shift))
    return x


def _index_per_axis(x: Any, index: Any) -> list[Any]:
    """The index with one entry for each axis of `x`. A None is dropped: the recorder's last reshape adds its axis."""
    entries = [entry for entry in (index if isinstance(index, tuple) else (index,)) if entry is not None]
    entries = [int(e) if isinstance(e, Tensor) and not e.ndim else e for e in entries]
    gap = next((place for place, entry in enumerate(entries) if entry is ...), len(entries))
    before, after = entries[:gap], entries[gap + 1 :]
    return [*before, *[slice(None)] * (x.ndim - len(before) - len(after)), *after]


@rule("getitem")
def _getitem(g: GraphWriter, x: Any, index: Any) -> Ref:
    listed = {}
    entries = _index_per_axis(x, index)
    for axis, entry in enumerate(entries):
        if isinstance(entry, slice):
            x = g.slice(x, axis, entry.start, entry.stop, entry.step)
        elif isinstance(entry, int):
            x = _select(g, x, axis, entry)
        else:
            listed[axis] = entry
    if list(listed) == [0, 1] and not isinstance(listed[0], Ref) and list(listed[0]) == list(range(x.shape[0])):
        places = g.reshape(listed[1], (x.shape[0], *[1] * (x.ndim - 1)))  # one for each row, as in x[arange(n), last]
        return _gather(g, x, 1, g.expand(places, (x.shape[0], 1, *x.shape[2:])))
    require(len(listed) <= 1, "it indexes with several lists at once")
    return _take(g, x, *listed.popitem()) if listed else x


@rule("setitem")
def _setitem(g: GraphWriter, x: Any, index: Any, value: Any) -> Ref:
    entries = _index_per_axis(x, index)
    plain = all(isinstance(e, int) or (isinstance(e, slice) and e.step in (None, 1)) for e in entries)
    require(plain, "only assignment to integer indices and slices of step 1 is allowed")
    spans = [
        (e % size, e % size + 1) if isinstance(e, int) else e.indices(size)[:2]
        for e, size in zip(entries, x.shape, strict=True)
    ]
    sizes = [stop - start for start, stop in spans]
    shown = [size for size, entry in zip(sizes, entries, strict=True) if isinstance(entry, slice)]
    value = g.reshape(g.expand(g.cast(value, dtype_name(g.result.dtype)), shown), sizes)

    def filled(part: Any, axis: int) -> Ref:
        if axis == x.ndim:
            return value
        start, stop = spans[axis]
        before = [g.slice(part, axis, 0, start)] if start else []
        after = [g.slice(part, axis, stop, None)] if stop < x.shape[axis] else []
        return g.concat([*before, filled(g.slice(part, axis, start, stop), axis + 1), *after], axis)

    return filled(x, 0)


@rule("pad")
def pad(g: GraphWriter, x: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Ref:
    """`x` padded as by torch.nn.functional.pad."""
    if mode != "circular":
        return g.add(ops.Pad, x, widths=pad, mode=mode, fill=value or 0) if any(pad) else x
    for back, (left, right) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        before = [g.slice(x, -back, -left, None)] if left else []
        after = [g.slice(x, -back, 0, right)] if right else []
        x = g.concat([*before, x, *after], -back)
    return x
