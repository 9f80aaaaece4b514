"""The Ising model on a square lattice."""

import math
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from .targets import Target


class Ising(Target):
    """log p = β Σ s·s′ over the bonds of a periodic lattice, each counted once.

    A state is the lattice row by row, with 0 for the spin −1 and 1 for the spin +1.
    """

    binary: ClassVar[bool] = True

    side: int = Field(default=16, ge=3, le=256)
    """Sites along each edge."""
    beta: float = Field(default=0.4406868, gt=0, le=100)
    """The inverse temperature. The default is the critical one."""

    @property
    def dim(self) -> int:
        return self.side**2

    def __call__(self, x: Tensor) -> Tensor:
        return -self.beta * self.dim * self.energy(x)

    def energy(self, x: Tensor) -> Tensor:
        """Per spin."""
        s = self._spins(x)
        return -(s * (s.roll(1, dims=1) + s.roll(1, dims=2))).mean(dim=(1, 2))

    def log_odds(self, x: Tensor) -> Tensor:
        """log p(1) − log p(0) at each site, given all the others."""
        s = self._spins(x)
        field = s.roll(1, dims=1) + s.roll(-1, dims=1) + s.roll(1, dims=2) + s.roll(-1, dims=2)
        return 2 * self.beta * field.flatten(1)

    @property
    def blocks(self) -> Tensor:
        """Each site's colour, unlike its neighbours': two colours, or three if side is odd."""
        line, odd = torch.arange(self.side) % 2, self.side % 2
        line[-1] = 1 + odd
        return (line[:, None] + line).flatten() % (2 + odd)

    @property
    def log_z(self) -> float:
        """Kaufman's formula (1949)."""
        n, beta = self.side, self.beta
        cosines = np.cos(np.pi * np.arange(1, 2 * n) / n)
        gamma = np.arccosh(math.cosh(2 * beta) / math.tanh(2 * beta) - cosines)
        half = n / 2 * np.append(2 * beta + math.log(math.tanh(beta)), gamma).reshape(n, 2)
        cosh_products = np.logaddexp(half, -half).sum(axis=0)
        total = np.logaddexp(*(cosh_products + np.log1p(np.tanh(half).prod(axis=0))))
        return float(total) - math.log(2) + n * n / 2 * math.log(2 * math.sinh(2 * beta))

    def _spins(self, x: Tensor) -> Tensor:
        return (2 * x - 1).reshape(len(x), self.side, self.side)
