"""Where tensors live."""

import torch

from trainer.base.errors import InputError


def resolve(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError):
        raise InputError(f"the device {name!r} is not available; use cpu, or cuda where there is a GPU") from None
