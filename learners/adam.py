"""AdamW with clipped gradients, at the cost of a few calls however many tensors a model has."""

from typing import Any

import torch
from torch import nn

MAX_NORM = 5.0


class FlatAdamW(torch.optim.AdamW):
    """Moves the model's parameters into two vectors. Only the one of weight matrices decays."""

    def __init__(self, model: nn.Module, lr: float, weight_decay: float) -> None:
        members: dict[float, list[Any]] = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                decays = "weight" in name and parameter.ndim > 1
                members.setdefault(float(decays), []).append(parameter)
        self._members, self._vectors = list(members.values()), []
        for parameters in self._members:
            self._vectors.append(torch.cat([p.detach().flatten() for p in parameters]))
            nn.utils.vector_to_parameters(self._vectors[-1], parameters)
        groups = [
            {"params": [vector], "weight_decay": weight_decay * decays}
            for vector, decays in zip(self._vectors, members, strict=True)
        ]
        super().__init__(groups, lr, betas=(0.9, 0.99), fused=True)

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        flat = [torch._utils._flatten_dense_tensors([p.grad for p in ps]) for ps in self._members]
        norm = torch.stack(torch._foreach_norm(flat)).norm()
        factor = (MAX_NORM / norm).clamp(max=1)
        for vector, grad in zip(self._vectors, flat, strict=True):
            vector.grad = grad.mul_(factor)
        super().step()
