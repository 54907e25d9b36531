"""Rules for functions that move values about: reshaping, indexing, joining, padding."""

import itertools
from typing import Any

import torch
from torch import Tensor

from trainer.models import operations as ops
from trainer.models.tracing.tape import Ref, Tape, dtype_name, rule
from trainer.models.values import need


@rule("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def _reshape(t: Tape, x: Any, *args: Any, **kwargs: Any) -> Ref:
    return t.reshape(x, t.result.shape)


@rule("expand", "expand_as", "broadcast_to")
def _expand(t: Tape, x: Any, *args: Any, **kwargs: Any) -> Ref:
    return t.expand(x, t.result.shape)


@rule("repeat", "tile")
def _repeat(t: Tape, x: Ref, *args: Any, **kwargs: Any) -> Ref:
    x = t.reshape(x, (1,) * (t.result.ndim - x.ndim) + x.shape)
    for axis, size in enumerate(t.result.shape):
        x = _stretched(t, x, axis, size // x.shape[axis], axis)
    return x


@rule("repeat_interleave")
def _repeat_interleave(t: Tape, x: Ref, repeats: Any, dim: int) -> Ref:
    need(isinstance(repeats, int), "its count is not a plain number")
    return _stretched(t, x, dim % x.ndim, repeats, dim % x.ndim + 1)


def _stretched(t: Tape, x: Ref, axis: int, times: int, place: int) -> Ref:
    copies = t.expand(t.unsqueeze(x, place), (*x.shape[:place], times, *x.shape[place:]))
    return t.reshape(copies, (*x.shape[:axis], x.shape[axis] * times, *x.shape[axis + 1 :]))


@rule("permute")
def _permute(t: Tape, x: Ref, *axes: Any, dims: Any = None) -> Ref:
    return t.permute(x, dims or (axes if isinstance(axes[0], int) else axes[0]))


@rule("t", "T")
def _reversed(t: Tape, x: Ref) -> Ref:
    return t.permute(x, range(x.ndim)[::-1])


@rule("movedim", "moveaxis")
def _movedim(t: Tape, x: Ref, source: int, destination: int) -> Ref:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return t.permute(x, axes)


rule("transpose", "swapaxes", "swapdims", "mT")(Tape.transpose)


@rule("cat", "concat", "concatenate")
def _cat(t: Tape, tensors: Any, dim: int = 0) -> Ref:
    return t.concat(tensors, dim)


@rule("hstack")
def _hstack(t: Tape, tensors: Any) -> Ref:
    return t.concat(tensors, int(t.result.ndim > 1))


@rule("stack")
def _stack(t: Tape, tensors: Any, dim: int = 0) -> Ref:
    return t.concat([t.unsqueeze(x, dim) for x in tensors], dim)


@rule("chunk", "split", "split_with_sizes", "tensor_split")
def _split(t: Tape, x: Ref, how: Any = None, dim: int = 0, **spelt: Any) -> list[Ref]:
    ends = itertools.accumulate((part.shape[dim] for part in t.result), initial=0)
    return [t.slice(x, dim, start, stop) for start, stop in itertools.pairwise(ends)]


@rule("unbind")
def _unbind(t: Tape, x: Ref, dim: int = 0) -> list[Ref]:
    return [_select(t, x, dim, index) for index in range(x.shape[dim])]


@rule("narrow")
def _narrow(t: Tape, x: Ref, dim: int, start: int, length: int) -> Ref:
    start %= x.shape[dim]
    return t.slice(x, dim, start, start + length)


@rule("select")
def _select(t: Tape, x: Ref, dim: int, index: int) -> Ref:
    return _narrow(t, x, dim, index, 1)


@rule("gather")
def _gather(t: Tape, x: Any, dim: int, index: Any) -> Ref:
    return t.add(ops.Gather, x, index, axis=dim % x.ndim)


@rule("index_select")
def _take(t: Tape, x: Any, dim: int, index: Any) -> Ref:
    """Along one axis, at a list of places that is the same for every row."""
    dim, index = dim % x.ndim, index if isinstance(index, Ref) else torch.as_tensor(index)
    if isinstance(index, Tensor) and index.dtype == torch.bool:
        index = index.nonzero().squeeze(1)
    need(index.ndim == 1 and t.lift(index).dtype == "int64", "its index is not a list of places")
    index = t.reshape(index, [index.shape[0] if axis == dim else 1 for axis in range(x.ndim)])
    return _gather(t, x, dim, t.expand(index, (*x.shape[:dim], index.shape[dim], *x.shape[dim + 1 :])))


@rule("flip")
def _flip(t: Tape, x: Ref, *axes: Any, dims: Any = None) -> Ref:
    for axis in dims or (axes if isinstance(axes[0], int) else axes[0]):
        x = _take(t, x, axis, list(range(x.shape[axis]))[::-1])
    return x


@rule("roll")
def _roll(t: Tape, x: Ref, shifts: Any, dims: Any) -> Ref:
    for shift, axis in [(shifts, dims)] if isinstance(shifts, int) else zip(shifts, dims, strict=True):
        x = _take(t, x, axis, torch.arange(x.shape[axis]).roll(shift))
    return x


def _spelt_out(x: Any, index: Any) -> list[Any]:
    """One entry an axis. A None adds an axis of size 1, which the recorder's last reshape supplies."""
    entries = [entry for entry in (index if isinstance(index, tuple) else (index,)) if entry is not None]
    entries = [int(e) if isinstance(e, Tensor) and not e.ndim else e for e in entries]
    gap = next((place for place, entry in enumerate(entries) if entry is ...), len(entries))
    before, after = entries[:gap], entries[gap + 1 :]
    return [*before, *[slice(None)] * (x.ndim - len(before) - len(after)), *after]


@rule("getitem")
def _getitem(t: Tape, x: Any, index: Any) -> Ref:
    listed = {}
    entries = _spelt_out(x, index)
    for axis, entry in enumerate(entries):
        if isinstance(entry, slice):
            x = t.slice(x, axis, entry.start, entry.stop, entry.step)
        elif isinstance(entry, int):
            x = _select(t, x, axis, entry)
        else:
            listed[axis] = entry
    if list(listed) == [0, 1] and not isinstance(listed[0], Ref) and list(listed[0]) == list(range(x.shape[0])):
        places = t.reshape(listed[1], (x.shape[0], *[1] * (x.ndim - 1)))  # one a row, as in x[arange(n), lengths - 1]
        return _gather(t, x, 1, t.expand(places, (x.shape[0], 1, *x.shape[2:])))
    need(len(listed) <= 1, "it indexes with several lists at once")
    return _take(t, x, *listed.popitem()) if listed else x


@rule("setitem")
def _setitem(t: Tape, x: Any, index: Any, value: Any) -> Ref:
    entries = _spelt_out(x, index)
    plain = all(isinstance(e, int) or (isinstance(e, slice) and e.step in (None, 1)) for e in entries)
    need(plain, "it assigns to other than a plain slice")
    spans = [
        (e % size, e % size + 1) if isinstance(e, int) else e.indices(size)[:2]
        for e, size in zip(entries, x.shape, strict=True)
    ]
    sizes = [stop - start for start, stop in spans]
    shown = [size for size, entry in zip(sizes, entries, strict=True) if isinstance(entry, slice)]
    value = t.reshape(t.expand(t.cast(value, dtype_name(t.result.dtype)), shown), sizes)

    def filled(part: Any, axis: int) -> Ref:
        if axis == x.ndim:
            return value
        start, stop = spans[axis]
        before = [t.slice(part, axis, 0, start)] if start else []
        after = [t.slice(part, axis, stop, None)] if stop < x.shape[axis] else []
        return t.concat([*before, filled(t.slice(part, axis, start, stop), axis + 1), *after], axis)

    return filled(x, 0)


@rule("pad")
def pad(t: Tape, x: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Ref:
    if mode != "circular":
        return t.add(ops.Pad, x, widths=pad, mode=mode, fill=value or 0) if any(pad) else x
    for back, (left, right) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        before = [t.slice(x, -back, -left, None)] if left else []
        after = [t.slice(x, -back, 0, right)] if right else []
        x = t.concat([*before, x, *after], -back)
    return x
