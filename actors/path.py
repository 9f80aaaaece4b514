"""The distributions that chains move in: q^(1−β) · p^β, in the coordinates of a mass matrix."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..envs.density import Density


class State(NamedTuple):
    """n chains, and the target's own values there, which hold at any β."""

    z: Tensor  # [n, d]
    log_p: Tensor  # [n]
    grad: Tensor  # [n, d]; [n, 0] for a kernel that needs none


class Path(NamedTuple):
    """`Path(density)` is the target itself."""

    density: Density
    shift: Tensor | None = None  # [d]
    scale: Tensor | None = None  # [d] or [d, d]
    reference: Tensor | None = None  # [d] the standard deviations of q, or its logits
    beta: Tensor | None = None  # [n]

    def x(self, z: Tensor) -> Tensor:
        """What the target is given."""
        if self.scale is None or self.shift is None:
            return z
        return self.shift + (z * self.scale if self.scale.ndim == 1 else (self.scale.T @ z.T).T)

    def at(self, z: Tensor) -> State:
        """Call the target. A gradient that is not finite becomes 0, which keeps kernels exact."""
        if not self.density.gradient:
            return State(z, self.density(self.x(z)).detach(), z[:, :0])
        with torch.enable_grad():
            x = self.x(z).detach().requires_grad_()
            log_p = self.density(x)
            grad = torch.autograd.grad(log_p.sum(), x)[0] if log_p.requires_grad else 0 * z
        grad = torch.where(grad.abs() < torch.inf, grad, 0.0)
        if self.scale is not None:
            grad = grad * self.scale if self.scale.ndim == 1 else (self.scale @ grad.T).T
        return State(z, log_p.detach(), grad)

    def log_q(self, z: Tensor) -> Tensor:
        """Normalised."""
        assert self.reference is not None
        if self.density.binary:
            return (z * self.reference - F.softplus(self.reference)).sum(dim=1)
        constant = (self.reference.log() + math.log(2 * math.pi) / 2).sum()
        return -(z / self.reference).square().sum(dim=1) / 2 - constant

    def log_prob(self, state: State) -> Tensor:
        """(1 − β) log q + β log p."""
        if self.beta is None:
            return state.log_p
        return (1 - self.beta) * self.log_q(state.z) + self.beta * state.log_p

    def gradient(self, state: State) -> Tensor:
        """Of `log_prob`. Given a binary target's log odds as `grad`, it anneals those."""
        if self.beta is None or self.reference is None:
            return state.grad
        of_q = self.reference if self.density.binary else -state.z / self.reference**2
        return (1 - self.beta[:, None]) * of_q + self.beta[:, None] * state.grad
