"""Layers applied under many mixes at once. A tensor that differs between mixes has them as its first axis."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

_LARGE_PRODUCT = 1 << 24  # multiply-adds that repay oneDNN's set-up


def project(weights: Tensor, x: Tensor) -> Tensor:
    """`weights`, (..., outputs, features), applied to x, (rows, features): (..., outputs, rows).

    A large product runs as a 1 by 1 convolution. On CPUs that goes to oneDNN, which uses the widest vectors of any
    maker's processor, where the BLAS behind `@` may not.
    """
    flat = weights.flatten(0, -2)
    suits = x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    if not suits or len(x) * flat.numel() < _LARGE_PRODUCT:
        product = flat @ x.T
    else:  # the filters get repacked, so they are the smaller of the two
        product = _pointwise(flat, x) if len(flat) >= len(x) else _pointwise(x, flat).T
    return product.unflatten(0, weights.shape[:-1])


def _pointwise(pixels: Tensor, filters: Tensor) -> Tensor:
    """pixels @ filters.T, as a convolution.

    Dilation does not change a 1 by 1 filter, but it makes torch choose oneDNN even on one thread.
    """
    image = pixels[None, None].permute(0, 3, 1, 2)
    return torch.nn.functional.conv2d(image, filters[..., None, None], dilation=2)[0, :, 0].T


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A linear layer, where any argument may have an axis of mixes.

    Rows are the innermost axis of the result in memory, which is fastest for narrow layers.
    """
    product = project(weight, x) if x.ndim == 2 else torch.bmm(weight.expand(len(x), -1, -1), x.mT)
    if bias is not None:
        product = product.add_(bias[..., None]) if product.ndim > bias.ndim else product + bias[..., None]
    return product.mT


def channels_last(weight: Tensor) -> Tensor:
    """A 2D convolution's weight in channels-last layout, which the convolution's output then has too.

    It uses `to` because `contiguous` would leave the stride of an axis of length 1 as it is.
    """
    return weight.to(memory_format=torch.channels_last) if weight.ndim == 4 else weight


def fold(x: Tensor) -> Tensor:
    """Reshape (mixes, rows, channels, ...) to (rows, mixes * channels, ...).

    No copy is made if x came from `unfold`.
    """
    return x.transpose(0, 1).flatten(1, 2)


def unfold(x: Tensor, mixes: int) -> Tensor:
    """The inverse of `fold`."""
    return x.unflatten(1, (mixes, -1)).transpose(0, 1)


def convolve(function: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """One wide convolution in which each mix has channels of its own. Only x may lack the axis of mixes."""
    *settings_but_groups, groups = settings
    mixes = len(weight)
    if x.ndim == weight.ndim or groups > 1:
        x, groups = fold(x.expand(mixes, *x.shape[1 - weight.ndim :])), groups * mixes
    bias = None if bias is None else bias.flatten()
    return unfold(function(x, channels_last(weight.flatten(0, 1)), bias, *settings_but_groups, groups), mixes)


def pool_window(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, int] | None:
    """The window of a call to max_pool2d if `max_pool` can do it (small, with no overlap or padding), else None."""
    given = dict(zip(("kernel_size", "stride", "padding", "dilation", "ceil_mode"), args[1:], strict=False)) | kwargs
    size = _pair(given["kernel_size"])
    tiles = _pair(given.get("stride") or size) == size and _pair(given.get("dilation", 1)) == (1, 1)
    return (
        size
        if tiles and max(size) <= 4 and not any((*_pair(given.get("padding", 0)), given.get("ceil_mode")))
        else None
    )


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


def max_pool(x: Tensor, window: tuple[int, int]) -> Tensor:
    """Max pooling over windows that tile the image. Several times faster than torch's, which also finds indices."""
    for axis, size in zip((-2, -1), window, strict=True):
        tiles = x.narrow(axis, 0, x.shape[axis] // size * size).unflatten(axis, (-1, size))
        x = reduce(torch.maximum, tiles.unbind(axis))
    return x
