"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al. 2024)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

GRAM_DECAY = 0.95
GRAM_STRIDE = 4
"""After the first few refreshes, only every fourth gradient is used to find the bases."""
MAX_SIDE = 1024
"""A longer side of a matrix is not rotated: its eigenvectors would cost more than they save."""


class SOAP(torch.optim.Optimizer):
    """For a matrix with gradient G, keeps the eigenvectors of E[GGᵀ] and E[GᵀG], and runs Adam on
    G rotated into them. Parameters with fewer dimensions get plain Adam.

    The eigenvectors are refreshed by one power iteration for every `refresh` gradients used.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.9, 0.95),
        refresh: int = 10,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "refresh": refresh, "eps": eps})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    _update(parameter, parameter.grad, self.state[parameter], group)


def _update(parameter: Tensor, grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    grad = grad.flatten(1) if grad.ndim > 2 else grad
    if not state:
        state.update(step=0, mean=torch.zeros_like(grad), square=torch.zeros_like(grad))
        for side, size in enumerate(grad.shape if grad.ndim == 2 else ()):
            if size <= MAX_SIDE:
                state[f"gram{side}"] = grad.new_zeros(size, size)
                state[f"basis{side}"] = torch.eye(size, dtype=grad.dtype, device=grad.device)
    step = state["step"] = int(state["step"]) + 1
    beta1, beta2 = group["betas"]

    rotated = _rotate(grad, state)
    state["mean"].lerp_(rotated, 1 - beta1)
    state["square"].mul_(beta2).addcmul_(rotated, rotated, value=1 - beta2)
    direction = state["mean"] / state["square"].sqrt().add_(group["eps"])
    size = group["lr"] * (1 - beta2**step) ** 0.5 / (1 - beta1**step)
    parameter.sub_(_rotate(direction, state, back=True).view_as(parameter), alpha=size)

    # The bases matter most, and move fastest, at the start.
    stride = 1 if step < 4 * group["refresh"] else GRAM_STRIDE
    if grad.ndim == 2 and step % stride == 0:
        for side, g in enumerate((grad, grad.T)):
            if f"gram{side}" in state:
                state[f"gram{side}"].addmm_(g, g.T, beta=GRAM_DECAY, alpha=1 - GRAM_DECAY)
        if step % (stride * group["refresh"]) == 0 or step in (2, 4):
            _refresh(state)


def _rotate(x: Tensor, state: dict[str, Any], back: bool = False) -> Tensor:
    if (left := state.get("basis0")) is not None:
        x = (left if back else left.T) @ x
    if (right := state.get("basis1")) is not None:
        x = x @ (right.T if back else right)
    return x


def _refresh(state: dict[str, Any]) -> None:
    """Move the bases towards the eigenvectors, and carry Adam's moments into them."""
    for side in (0, 1):
        if (old := state.get(f"basis{side}")) is None:
            continue
        image = state[f"gram{side}"] @ old
        strength = (old * image).sum(dim=0)
        order = strength.argsort(descending=True)
        image = image / (strength.max() + 1e-30) + 1e-6 * old  # keeps the rank full
        new = state[f"basis{side}"] = torch.linalg.qr(image[:, order]).Q.contiguous()
        turn = new.T @ old
        for name, change in (("mean", turn), ("square", turn.square())):
            state[name] = change @ state[name] if side == 0 else state[name] @ change.T
