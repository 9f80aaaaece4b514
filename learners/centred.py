"""Gradient descent on an RBM as if its units were centred (Melchior et al. 2016)."""

from typing import Any

import torch
from torch import Tensor

from ..models.energies import RBM

FOLLOW_EVERY = 16


class CentredSGD(torch.optim.Optimizer):
    """Steps in the parameters of b·(v − μ) + c·(h − λ) + (v − μ)ᵀW(h − λ).

    μ and λ are the means of v and h over `rows` of the data. The weights then no longer do the
    biases' work, and the step can be several times larger.
    """

    def __init__(self, rbm: RBM, rows: Tensor, lr: float, weight_decay: float) -> None:
        super().__init__(rbm.parameters(), {"lr": lr, "weight_decay": weight_decay})
        self._rbm, self._rows, self._steps = rbm, rows.flatten(1), 0
        self._mu = self._rows.mean(dim=0)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        rbm, (group,) = self._rbm, self.param_groups
        if self._steps % FOLLOW_EVERY == 0:
            self._lambda = rbm.up(self._rows).sigmoid().mean(dim=0)
        self._steps += 1
        grads: Any = (p.grad for p in (rbm.weight, rbm.visible_bias, rbm.hidden_bias))
        (w, b, c), mu, lam, lr = grads, self._mu, self._lambda, group["lr"]
        w.addmm_(torch.stack([mu, b], dim=1), torch.stack([c, lam]), alpha=-1)
        if group["weight_decay"]:
            w.add_(rbm.weight, alpha=group["weight_decay"])
        rbm.weight.sub_(w, alpha=lr)
        rbm.visible_bias.sub_(b - w @ lam, alpha=lr)
        rbm.hidden_bias.sub_(c - mu @ w, alpha=lr)
