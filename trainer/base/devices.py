"""Where tensors live, and how exactly a GPU multiplies them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from trainer.base.errors import InputError

_TF32_BACKENDS: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.cudnn)
_lock = threading.Lock()
_entered: list[list[bool]] = []  # for each `full_precision` under way, the flags that it found


def resolve(name: str) -> torch.device:
    """The device of this name, such as cpu or cuda:1. Raises InputError if this machine does not have it."""
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError):
        raise InputError(f"the device {name!r} is not available; use cpu, or cuda where there is a GPU") from None


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off TF32, which keeps ten bits of a product: too few for a GPU to agree with a CPU.

    TF32 is a flag of the whole process. So it stays off until the last thread has left this context, and only then
    gets back the value that the first one found. For a `device` that is not a GPU, nothing changes.
    """
    if device.type != "cuda":
        yield
        return
    with _lock:
        _entered.append([backend.allow_tf32 for backend in _TF32_BACKENDS])
        for backend in _TF32_BACKENDS:
            backend.allow_tf32 = False
    try:
        yield
    finally:
        with _lock:
            found = _entered.pop()
            if not _entered:
                for backend, allowed in zip(_TF32_BACKENDS, found, strict=True):
                    backend.allow_tf32 = allowed
