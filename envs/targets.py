"""Log-densities with known answers, to test and time samplers on."""

import math
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from .errors import InputError
from .settings import Settings

LOG_2PI = math.log(2 * math.pi)


class Target(Settings):
    """A built-in target. It knows its own `dim`, and its exact log Z."""

    binary: ClassVar[bool] = False

    def __call__(self, x: Tensor) -> Tensor:
        """The unnormalised log-density, from `[n, dim]` to `[n]`."""
        raise NotImplementedError

    @property
    def log_z(self) -> float:
        return 0.0


class GaussianMixture(Target):
    """Σ weight · N(mean, scale² I), normalised."""

    means: tuple[tuple[float, ...], ...] = ((-8.0, -8.0), (0.0, 8.0), (8.0, -4.0))
    """One row for each component."""
    weights: tuple[PositiveFloat, ...] | None = None
    """Need not sum to 1. By default they are equal."""
    scales: tuple[PositiveFloat, ...] | None = None
    """The standard deviation of each component. By default 1."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if len({len(mean) for mean in self.means}) != 1 or not self.dim:
            raise InputError("means must be one or more rows of equal length.")
        if any(len(given) != len(self.means) for given in (self.weights, self.scales) if given):
            raise InputError(
                f"weights and scales need one entry for each of {len(self.means)} means."
            )
        return self

    @property
    def dim(self) -> int:
        return len(self.means[0])

    def __call__(self, x: Tensor) -> Tensor:
        ones = (1.0,) * len(self.means)
        weights, scales = x.new_tensor(self.weights or ones), x.new_tensor(self.scales or ones)
        squares = (x[:, None] - x.new_tensor(self.means)).square().sum(dim=2) / scales**2
        heights = (weights / weights.sum()).log() - self.dim * (scales.log() + LOG_2PI / 2)
        return (heights - squares / 2).logsumexp(dim=1)


class Funnel(Target):
    """x₀ ~ N(0, 3²), and each other coordinate ~ N(0, variance exp x₀) (Neal 2003)."""

    dim: int = Field(default=10, ge=2)
    """Coordinates, with x₀."""

    def __call__(self, x: Tensor) -> Tensor:
        top, squares = x[:, 0], x[:, 1:].square().sum(dim=1)
        exponent = (top / 3) ** 2 + squares * (-top).exp() + (self.dim - 1) * top
        return -(exponent + self.dim * LOG_2PI) / 2 - math.log(3)


class ManyWell(Target):
    """Pairs (x, y) that each add −x⁴ + 6x² + x/2 − y²/2, which makes 2^(dim/2) unequal modes."""

    dim: int = Field(default=32, ge=2, multiple_of=2)
    """Coordinates. The even ones are the double wells."""

    def __call__(self, x: Tensor) -> Tensor:
        wells, rest = x.reshape(len(x), -1, 2).unbind(dim=2)
        return (-(wells**4) + 6 * wells**2 + wells / 2 - rest**2 / 2).sum(dim=1)

    @property
    def log_z(self) -> float:
        x = np.linspace(-6, 6, 2001)
        well = np.trapezoid(np.exp(-(x**4) + 6 * x**2 + x / 2), x)
        return self.dim / 2 * (math.log(well) + LOG_2PI / 2)
