"""SGD and Adam over one flat vector, so that a step is a few passes over memory whatever the number of tensors."""

from typing import Any

import torch
from torch import nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from trainer.training.settings import TrainingSettings


class Optimizer:
    """Makes the parameters and their `.grad` views of `values` and `gradient`, each with its own strides."""

    def __init__(self, parameters: list[nn.Parameter], settings: TrainingSettings) -> None:
        self.settings = settings
        sizes = [parameter.numel() for parameter in parameters]
        self.values = parameters[0].new_empty(sum(sizes))
        self.gradient = torch.zeros_like(self.values)
        views = zip(parameters, self.values.split(sizes), self.gradient.split(sizes), strict=True)
        for parameter, value, gradient in views:
            parameter.data = value.as_strided(parameter.shape, parameter.stride()).copy_(parameter.detach())
            parameter.grad = gradient.as_strided(parameter.shape, parameter.stride())
        self._start = self.values.clone() if settings.proximal else None
        self._moments = [[torch.zeros_like(self.values)] for _ in range(2 if settings.optimizer == "adam" else 1)]
        self._count = self.values.new_zeros(())

    def step(self, rate: float) -> None:
        """Clip the gradient, add FedProx's pull towards the round's first weights, and move."""
        settings = self.settings
        if (most := settings.max_gradient) and (length := self.gradient.dot(self.gradient).item() ** 0.5) > most:
            self.gradient.mul_(most / length)
        if self._start is not None:
            self.gradient.add_(self.values - self._start, alpha=settings.proximal)
        tensors: Any = ([self.values], [self.gradient], *self._moments)
        common: Any = {"lr": rate, "weight_decay": settings.weight_decay, "maximize": False, "fused": True}
        if settings.optimizer == "adam":
            tensors += ([], [self._count])
            adam(*tensors, amsgrad=False, beta1=settings.momentum, beta2=0.999, eps=1e-8, **common)
        else:
            common["fused"] = settings.momentum > 0  # the fused kernel takes no buffer without momentum
            sgd(*tensors, momentum=settings.momentum, dampening=0, nesterov=False, **common)
