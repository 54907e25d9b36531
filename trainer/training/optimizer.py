"""SGD and Adam over one flat vector, so that a step is a few passes over memory whatever the number of tensors."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from trainer.training.settings import TrainingSettings


class Optimizer:
    """Moves the parameters, and their `.grad`, into `values` and `gradient`."""

    def __init__(self, parameters: list[nn.Parameter], settings: TrainingSettings) -> None:
        self.settings = settings
        sizes = [parameter.numel() for parameter in parameters]
        self.values = parameters[0].new_empty(sum(sizes))
        self.gradient = torch.zeros_like(self.values)
        for parameter, value, grad in zip(
            parameters, self.values.split(sizes), self.gradient.split(sizes), strict=True
        ):
            parameter.data = value.as_strided(parameter.shape, parameter.stride()).copy_(parameter.detach())
            parameter.grad = grad.as_strided(parameter.shape, parameter.stride())
        self._start = self.values.clone() if settings.proximal else None
        self._moments = [torch.zeros_like(self.values) for _ in range(2 if settings.optimizer == "adam" else 1)]
        self._count = self.values.new_zeros(())

    def clip(self) -> None:
        if (most := self.settings.max_gradient) and (length := self.gradient.dot(self.gradient).item() ** 0.5) > most:
            self.gradient.mul_(most / length)

    def step(self, rate: float) -> None:
        settings = self.settings
        tensors: tuple[list[Tensor], ...] = ([self.values], [self.gradient], *([moment] for moment in self._moments))
        common = {"lr": rate, "weight_decay": settings.weight_decay, "maximize": False, "fused": True}
        if settings.optimizer == "adam":
            adam(*tensors, [], [self._count], amsgrad=False, beta1=settings.momentum, beta2=0.999, eps=1e-8, **common)
        else:
            sgd(*tensors, momentum=settings.momentum, dampening=0, nesterov=False, **common)

    def pull(self) -> None:
        if self._start is not None:
            self.gradient.add_(self.values - self._start, alpha=self.settings.proximal)
