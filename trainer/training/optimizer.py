"""A step of torch.optim's fused SGD or Adam, with gradient clipping and FedProx.

It uses torch.optim's functional form: creating one of its classes imports torch's compiler, which takes longer than
most rounds do.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from trainer.training.settings import TrainingSettings


class Optimizer:
    """The optimiser that the task's settings ask for, with its state for one round."""

    def __init__(self, parameters: list[nn.Parameter], settings: TrainingSettings) -> None:
        self.parameters, self.settings = parameters, settings
        self._start = [parameter.detach().clone() for parameter in parameters] if settings.proximal else None
        self._momenta: Any = [torch.zeros_like(parameter) for parameter in parameters]
        if settings.optimizer == "adam":
            self._second_moments = [torch.zeros_like(parameter) for parameter in parameters]
            self._step_counts = [parameter.new_zeros(()) for parameter in parameters]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Clip the gradients, add FedProx's pull towards the round's first weights, update, and clear the gradients."""
        settings = self.settings
        parameters: Any = self.parameters
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        # Gradients are never changed in place: autograd can give two parameters views of the same memory.
        if settings.max_gradient:
            gradients = _clipped(gradients, settings.max_gradient)
        if self._start is not None:
            gradients = [
                gradient.add(parameter - start, alpha=settings.proximal)
                for gradient, parameter, start in zip(gradients, parameters, self._start, strict=True)
            ]
        options: Any = {"lr": rate, "weight_decay": settings.weight_decay, "maximize": False, "fused": True}
        if settings.optimizer == "adam":
            state: Any = self._momenta, self._second_moments, [], self._step_counts
            adam(
                parameters, gradients, *state, amsgrad=False, beta1=settings.momentum, beta2=0.999, eps=1e-8, **options
            )
        else:
            options["fused"] = settings.momentum > 0  # without momentum, the fused kernel refuses momentum buffers
            sgd(
                parameters, gradients, self._momenta, momentum=settings.momentum, dampening=0, nesterov=False, **options
            )
        for parameter in parameters:
            parameter.grad = None


def _clipped(gradients: list[Tensor], max_norm: float) -> list[Tensor]:
    """The gradients, scaled down to a joint norm of at most `max_norm`. `clip_grad_norm_` is slower, and in place."""
    flat = [gradient.ravel() for gradient in gradients]
    norm = torch.stack([each.dot(each) for each in flat]).sum().item() ** 0.5
    return [gradient * (max_norm / norm) for gradient in gradients] if norm > max_norm else gradients
