"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al. 2024)."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .graphs import Graphs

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
        self._graphs: Graphs[list[Tensor]] = Graphs()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._graphs = Graphs()  # the old ones would go on using the old state

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if parameters := [p for p in group["params"] if p.grad is not None]:
                self._update(parameters, group)

    def _update(self, parameters: list[Any], group: dict[str, Any]) -> None:
        grads = [p.grad.flatten(1) if p.ndim > 2 else p.grad for p in parameters]
        states = [self.state[p] for p in parameters]
        (beta1, beta2), eps = group["betas"], group["eps"]
        for grad, state in zip(grads, states, strict=True):
            state.update({"step": int(state["step"]) + 1} if state else _first_state(grad))

        def directions(grads: Sequence[Tensor]) -> list[Tensor]:
            return [
                _direction(grad, state, beta1, beta2, eps).view_as(parameter)
                for parameter, grad, state in zip(parameters, grads, states, strict=True)
            ]

        moves = self._graphs.call(directions, grads, key=(beta1, beta2, eps, *map(id, parameters)))
        for parameter, move, grad, state in zip(parameters, moves, grads, states, strict=True):
            step = state["step"]
            parameter.sub_(move, alpha=group["lr"] * (1 - beta2**step) ** 0.5 / (1 - beta1**step))
            if grad.ndim == 2:
                _follow(grad, state, group["refresh"])


def _first_state(grad: Tensor) -> dict[str, Any]:
    state = {"step": 1, "mean": torch.zeros_like(grad), "square": torch.zeros_like(grad)}
    for side, size in enumerate(grad.shape if grad.ndim == 2 else ()):
        if size <= MAX_SIDE:
            state[f"gram{side}"] = grad.new_zeros(size, size)
            state[f"basis{side}"] = torch.eye(size, dtype=grad.dtype, device=grad.device)
    return state


def _direction(
    grad: Tensor, state: dict[str, Any], beta1: float, beta2: float, eps: float
) -> Tensor:
    """Adam's m/√v, kept in the rotated space and rotated back."""
    rotated = _rotate(grad, state)
    state["mean"].lerp_(rotated, 1 - beta1)
    state["square"].mul_(beta2).addcmul_(rotated, rotated, value=1 - beta2)
    return _rotate(state["mean"] / state["square"].sqrt().add_(eps), state, back=True)


def _follow(grad: Tensor, state: dict[str, Any], refresh: int) -> None:
    """Keep the bases up with the gradients. They matter most, and move fastest, at the start."""
    step = state["step"]
    stride = 1 if step < 4 * refresh else GRAM_STRIDE
    if step % stride == 0:
        for side, g in enumerate((grad, grad.T)):
            if f"gram{side}" in state:
                state[f"gram{side}"].addmm_(g, g.T, beta=GRAM_DECAY, alpha=1 - GRAM_DECAY)
        if step % (stride * refresh) == 0 or step in (2, 4):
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
        new = torch.linalg.qr(image[:, order]).Q
        turn = new.T @ old
        for name, change in (("mean", turn), ("square", turn.square())):
            state[name].copy_(change @ state[name] if side == 0 else state[name] @ change.T)
        old.copy_(new)
