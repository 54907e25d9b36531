"""A private copy of a model, and the sellers' updates stacked so that mixing them is a matrix product."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainer.base.errors import InputError
from trainer.valuation.scoring import finite_tensor

Updates = Sequence[Mapping[str, Any]]


def _private_copy(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise InputError(f"the model is a {type(model).__name__}; pass the nn.Module that holds the starting weights")
    # deepcopy refuses computed tensors that a module keeps, such as weight_norm's weight.
    kept = (value for module in model.modules() for value in vars(module).values() if isinstance(value, Tensor))
    try:
        return copy.deepcopy(model, {id(value): value.detach().clone() for value in kept if not value.is_leaf})
    except (TypeError, RuntimeError) as error:
        raise InputError(f"the model cannot be copied ({first_line(error)}); remove what deepcopy refuses") from error


def first_line(error: Exception) -> str:
    """The first line of an error's message, or its type's name if it has none."""
    return (str(error).splitlines() or [type(error).__name__])[0]


class UpdateStack:
    """A copy of the model, with `stacked[name]` of shape (1 + sellers, ...) for each tensor that an update changes.

    Along the first axis come the tensor's starting value and then each seller's change to it. So a mix here has one
    more coefficient than there are sellers, and the first is 1.
    """

    def __init__(self, model: nn.Module, updates: Updates, device: torch.device) -> None:
        if isinstance(updates, Mapping) or not hasattr(updates, "__len__"):
            raise InputError("the updates are not a list; pass one dict of name to change for each seller")
        self.model = _private_copy(model).to(device).eval()
        self.sellers = len(updates)
        self.stacked: dict[str, Tensor] = {}
        self.tensors: dict[str, Tensor] = {
            **dict(self.model.named_parameters(remove_duplicate=False)),
            **dict(self.model.named_buffers(remove_duplicate=False)),
        }
        self._one_name = {id(tensor): name for name, tensor in self.tensors.items()}  # tied weights have several
        for seller in range(self.sellers):
            update = updates[seller]
            if not isinstance(update, Mapping):
                raise InputError(f"update {seller} is a {type(update).__name__}; pass a dict of name to change")
            for name, change in update.items():
                self._add(seller, name, change)

    def _add(self, seller: int, name: str, change: Any) -> None:
        if name not in self.tensors:
            raise InputError(f"update {seller} changes {name!r}, which the model lacks; use its state_dict's names")
        start, change = self.tensors[name], finite_tensor(change, f"{name!r} in update {seller}")
        if change.shape != start.shape:
            shapes = f"{tuple(change.shape)}, the model's {tuple(start.shape)}"
            raise InputError(f"the shape of {name!r} in update {seller} is {shapes}; train from this model")
        name = self._one_name[id(start)]
        if name not in self.stacked:
            if not change.any():
                return
            dtype = start.dtype if start.is_floating_point() else torch.float64
            self.stacked[name] = start.new_zeros((1 + self.sellers, *start.shape), dtype=dtype)
            self.stacked[name][0] = start
        self.stacked[name][1 + seller] = change

    def mix(self, mixes: Tensor, names: Iterable[str]) -> dict[str, Tensor]:
        """Each named tensor under each mix: (mixes, ...). Integers, such as BatchNorm's counter, are rounded."""
        mixed = {}
        for name in names:
            layers, own = self.stacked[name], self.tensors[name]
            dtype = torch.promote_types(layers.dtype, torch.float32)
            flat = mixes.to(dtype) @ layers.view(len(layers), -1).to(dtype)
            if name.endswith("running_var"):  # changes summed over rounds can overshoot
                flat.clamp_(min=0)
            mixed[name] = (flat if own.is_floating_point() else flat.round()).to(own.dtype).view(-1, *own.shape)
        return mixed
