"""Tensors as bytes: safetensors, with the header checked before anything is loaded. Importing this is light."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trainer.base.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

Weights = dict[str, "Tensor"]
Layout = Mapping[str, tuple[Sequence[int], Any]]  # each name's shape and dtype, as in ((10, 784), "float32")

MAX_HEADER_BYTES = 2**24
_KEY = "fedmarket"  # safetensors writes several keys in no fixed order, so there is only one
_DTYPES = {"F32": "float32", "F64": "float64", "I64": "int64", "I32": "int32", "U8": "uint8", "BOOL": "bool"}
_DAMAGED = "the tensors are not a whole safetensors file; save them again with safetensors"


def dumps(tensors: Mapping[str, Any], metadata: str = "") -> bytes:
    """Equal tensors, of torch or numpy, give equal bytes whatever their order, strides or device."""
    import numpy as np
    from safetensors.numpy import save

    arrays = {name: each.numpy(force=True) if hasattr(each, "detach") else each for name, each in tensors.items()}
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()}, {_KEY: metadata})


def loads(raw: bytes, expected: Layout | None = None) -> Weights:
    """A safetensors file's tensors, checked against `expected` if that is given."""
    import torch

    return {name: torch.from_numpy(array) for name, array in load_arrays(raw, expected).items()}


def load_arrays(raw: bytes, expected: Layout | None = None) -> dict[str, np.ndarray]:
    """As `loads`, without torch."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    found = _header(raw)[0]
    if expected is not None:
        check_layout(found, expected)
    try:
        arrays = load(raw)
    except (SafetensorError, ValueError):
        raise InputError(_DAMAGED) from None
    if any(array.dtype == bool and array.view("uint8").max(initial=0) > 1 for array in arrays.values()):
        raise InputError(_DAMAGED)
    return {name: arrays[name] for name in expected or sorted(found)}


def metadata(raw: bytes) -> str:
    """The text that `dumps` stored beside the tensors. Only the header is read."""
    return _header(raw)[1]


def layout(tensors: Mapping[str, Tensor]) -> Layout:
    """Each tensor's shape and type, by name."""
    return {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}


def check_layout(found: Layout, expected: Layout) -> None:
    """Raise InputError unless the tensors have exactly the expected names, shapes and types."""
    cure = "use the tensors of this model"
    if extra := found.keys() - expected.keys():
        raise InputError(f"tensor {min(extra)[:80]!r} is not expected; {cure}")
    for name, wanted in expected.items():
        if name not in found:
            raise InputError(f"tensor {name} is missing; {cure}")
        if _described(*found[name]) != _described(*wanted):
            raise InputError(f"tensor {name} is {_described(*found[name]):.80}, not {_described(*wanted)}; {cure}")


def _described(shape: Sequence[int], dtype: Any) -> str:
    return f"{str(dtype).removeprefix('torch.')} of shape {list(shape)}"


def _header(raw: bytes) -> tuple[Layout, str]:
    size = int.from_bytes(raw[:8], "little")
    if size > min(MAX_HEADER_BYTES, len(raw) - 8):
        raise InputError(_DAMAGED)
    try:
        header = json.loads(raw[8 : 8 + size])
        text = (header.pop("__metadata__", None) or {}).get(_KEY, "")
        text.encode()  # JSON can spell what is no text at all, such as half of a surrogate pair
        found = {name: (tuple(entry["shape"]), _DTYPES.get(entry["dtype"])) for name, entry in header.items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InputError(_DAMAGED) from None
    if odd := [name for name, (_, dtype) in found.items() if dtype is None]:
        raise InputError(f"tensor {odd[0][:80]!r} has a type that is not supported; save it as float32")
    return found, text
