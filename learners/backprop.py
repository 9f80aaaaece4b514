"""A loss's gradient, computed eagerly or as one compiled graph."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..models.compiling import Inductor, OnTensors
from ..models.precision import mixed_precision
from ..models.rewrites import unroll
from .gradient import Gradient


@dataclass
class Backprop:
    model: nn.Module
    loss: Callable[[Tensor], Tensor]
    """Of a batch, whose shape never changes."""
    mixed: bool

    def __post_init__(self) -> None:
        self.inductor = Inductor(self.model, {torch.ops.aten.mm.default: unroll}, native=True)
        self._compiled: OnTensors | None = None
        self._parameters = list(self.model.parameters())

    def __call__(self, batch: Tensor) -> Gradient:
        loss, *parts = (
            self._compiled(batch) if self._compiled else self._run(batch, self._parameters)
        )
        found = iter(parts)
        return Gradient(loss, [next(found) if p.requires_grad else None for p in self._parameters])

    def compile(self, batch: Tensor) -> None:
        """Try once."""
        if not self.inductor.seconds:
            self._compiled = self.inductor.compile(
                lambda x: self._run(x, list(self.model.parameters())), [batch]
            )

    def _run(self, batch: Tensor, parameters: list[nn.Parameter]) -> list[Tensor]:
        with torch.enable_grad(), mixed_precision(batch.device, self.mixed):
            loss = self.loss(batch)
        learned = [p for p in parameters if p.requires_grad]
        return [loss.detach(), *torch.autograd.grad(loss, learned, materialize_grads=True)]
