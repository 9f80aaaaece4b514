"""A loss's clipped gradient, computed eagerly or as one compiled graph."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..models.compiling import Inductor, OnTensors
from ..models.precision import mixed_precision
from .gradient import Gradient


@dataclass
class Backprop:
    model: nn.Module
    loss: Callable[[Tensor], Tensor]
    """Of a batch, whose shape never changes."""
    mixed: bool
    max_norm: float = math.inf

    def __post_init__(self) -> None:
        self.inductor = Inductor(self.model)
        self._compiled: OnTensors | None = None
        self._parameters = list(self.model.parameters())

    def __call__(self, batch: Tensor) -> Gradient:
        """The loss is NaN if the gradient is not finite."""
        loss, *parts = (
            self._compiled(batch) if self._compiled else self._run(batch, self._parameters)
        )
        found = iter(parts)
        return Gradient(loss, [next(found) if p.requires_grad else None for p in self._parameters])

    def compile(self, batch: Tensor) -> float:
        """Try once. Returns the seconds that this call took."""
        if self.inductor.seconds:
            return 0.0
        self._compiled = self.inductor.compile(
            lambda x: self._run(x, list(self.model.parameters())), [batch]
        )
        return self.inductor.seconds

    def _run(self, batch: Tensor, parameters: list[nn.Parameter]) -> list[Tensor]:
        with torch.enable_grad(), mixed_precision(batch.device, self.mixed):
            loss = self.loss(batch)
        learned = [p for p in parameters if p.requires_grad]
        grads = torch.autograd.grad(loss, learned, materialize_grads=True)
        parts = [grad.contiguous() for grad in grads]  # as a fused optimiser assumes
        norm = torch.stack(torch._foreach_norm(parts)).norm()
        if self.max_norm < math.inf:
            parts = list(torch._foreach_mul(parts, (self.max_norm / norm).clamp(max=1)))
        return [loss.detach() + 0 * norm, *parts]
