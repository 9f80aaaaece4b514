"""RealNVP (Dinh et al. 2017) and NICE (Dinh et al. 2015).

A layer maps x to `(y, log |det ∂y/∂x|)`, from the data towards the noise, and has an `inverse`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .nets import ResidualNet, perceptron

MAX_LOG_SCALE = 2.0
SMALLEST_SIDE = 4
"""An image is squeezed while that leaves its sides whole and at least this long."""


class AffineCoupling(nn.Module):
    """y = b⊙x + (1−b)⊙(x⊙exp s(b⊙x) + t(b⊙x)), with log det = Σ (1−b)⊙s.

    The net gives t and then s along axis 1. If it gives only t, the coupling is NICE's.
    """

    mask: Tensor

    def __init__(self, mask: Tensor, net: nn.Module) -> None:
        super().__init__()
        self.net = net
        self.register_buffer("mask", mask.float())

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        s, t = self._scale_and_shift(x)
        return x * s.exp() + t, s.flatten(1).sum(dim=1)

    def inverse(self, y: Tensor) -> Tensor:
        s, t = self._scale_and_shift(y)
        return (y - t) * (-s).exp()

    def _scale_and_shift(self, x: Tensor) -> tuple[Tensor, Tensor]:
        t, *s = self.net(self.mask * x).to(x.dtype).split(x.shape[1], dim=1)
        bounded = MAX_LOG_SCALE * (s[0] / MAX_LOG_SCALE).tanh() if s else torch.zeros_like(t)
        return (1 - self.mask) * bounded, (1 - self.mask) * t


class Diagonal(nn.Module):
    """y = x⊙exp s, with a constant s."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.s = nn.Parameter(torch.zeros(*shape))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x * self.s.exp(), self.s.sum().expand(len(x))

    def inverse(self, y: Tensor) -> Tensor:
        return y * (-self.s).exp()


class Staircase(nn.Module):
    """y = x + Σₖ aₖ tanh(bₖ(x − cₖ)) in each coordinate, with a, b > 0.

    A coupling is linear in the variables that it moves. This bends them.
    """

    def __init__(self, dim: int, stairs: int = 12) -> None:
        super().__init__()
        self.log_a = nn.Parameter(torch.full((stairs, 1, dim), -math.log(4 * stairs)))
        self.log_b = nn.Parameter(torch.zeros(stairs, 1, dim))
        self.c = nn.Parameter(torch.linspace(-2, 2, stairs).view(-1, 1, 1).repeat(1, 1, dim))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        a, b = self.log_a.exp(), self.log_b.exp()
        stair = (b * (x - self.c)).tanh()
        return x + (a * stair).sum(dim=0), (a * b * (1 - stair**2)).sum(dim=0).log1p().sum(dim=1)

    def inverse(self, y: Tensor) -> Tensor:
        """By bisection: x is within Σ a of y."""
        x, reach = y, self.log_a.exp().sum(dim=0)
        for halvings in range(1, 8 * y.element_size()):
            x = x + (y - self(x)[0]).sign() * reach / 2**halvings
        return x


class Squeeze(nn.Module):
    """Turns each 2×2 square of pixels into four channels."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return F.pixel_unshuffle(x, 2), x.new_zeros(len(x))

    def inverse(self, y: Tensor) -> Tensor:
        return F.pixel_shuffle(y, 2)


class Chain(nn.ModuleList):
    """Layers, one after another."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        total = x.new_zeros(len(x))
        for layer in self:
            x, log_det = layer(x)
            total = total + log_det
        return x, total

    def inverse(self, y: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        for layer in reversed(layers):
            y = layer.inverse(y)
        return y


class Flow(nn.Module):
    """p(x) = N(z; 0, I) |det ∂z/∂x|. After each scale but the last, half the channels leave for z.

    x is `[n, *shape]`, and z is `[n, dim]`, with the finest scale's variables first.
    """

    def __init__(self, scales: Iterable[Chain], leaving: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.scales, self._leaving = nn.ModuleList(scales), leaving
        self.sizes = [math.prod(shape) for shape in leaving]
        """How many of z's variables each scale holds."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        parts, total = [], x.new_zeros(len(x))
        for scale, shape in zip(self.scales, self._leaving, strict=True):
            x, log_det = scale(x)
            parts.append(x[:, : shape[0]].flatten(1))
            x, total = x[:, shape[0] :], total + log_det
        return torch.cat(parts, dim=1), total

    def inverse(self, z: Tensor) -> Tensor:
        stages: Any = zip(self.scales, self._leaving, z.split(self.sizes, dim=1), strict=True)
        coarser: list[Tensor] = []
        for scale, shape, part in reversed(list(stages)):
            coarser = [scale.inverse(torch.cat([part.unflatten(1, shape), *coarser], dim=1))]
        return coarser[0]

    def log_prob(self, x: Tensor) -> Tensor:
        z, log_det = self(x)
        log_p: Tensor = log_det - (z**2 + math.log(2 * math.pi)).sum(dim=1) / 2
        return log_p

    def sample(self, n: int) -> Tensor:
        return self.inverse(next(self.parameters()).new_empty(n, sum(self.sizes)).normal_())


def realnvp(
    dim: int, couplings: int, hidden: Sequence[int], additive: bool = False, stairs: bool = False
) -> Flow:
    """For rows. Masks alternate, and each pair of couplings divides the columns anew.

    With `stairs`, and always for a lone column, a `Staircase` leads each half of the couplings.
    """
    layers: list[nn.Module] = []
    mask = torch.arange(dim) % 2 == 0
    for i in range(couplings):
        if (stairs or dim == 1) and i in (0, couplings // 2):
            layers.append(Staircase(dim))
        layers.append(AffineCoupling(mask, perceptron(dim, hidden, dim * (2 - additive))))
        mask = mask[torch.randperm(dim)] if i % 2 and dim > 2 else ~mask
    return Flow([Chain([*layers, Diagonal([dim])])], [[dim]])


def multiscale(shape: Sequence[int], hidden: Sequence[int], additive: bool = False) -> Flow:
    """For `[channels, height, width]` images.

    Each scale has three checkerboard couplings, a squeeze and three channel couplings, and the
    next has twice the width. The last has four checkerboard couplings.
    """

    def couplings(mask: Tensor, count: int, hidden: Sequence[int]) -> list[nn.Module]:
        nets = (ResidualNet(len(mask), hidden, len(mask) * (2 - additive)) for _ in range(count))
        return [AffineCoupling(~mask if i % 2 else mask, net) for i, net in enumerate(nets)]

    (c, h, w), scales, leaving = shape, [], []
    while h % 2 == w % 2 == 0 and min(h, w) >= 2 * SMALLEST_SIDE:
        fine = couplings(_checkerboard(c, h, w), 3, hidden)
        c, h, w = 2 * c, h // 2, w // 2
        halves = (torch.arange(2 * c) < c).view(-1, 1, 1)
        squeezed = [*couplings(halves, 3, hidden), Diagonal([2 * c, h, w])]
        scales.append(Chain([*fine, Squeeze(), *squeezed]))
        leaving.append([c, h, w])
        hidden = [2 * width for width in hidden]
    scales.append(Chain([*couplings(_checkerboard(c, h, w), 4, hidden), Diagonal([c, h, w])]))
    return Flow(scales, [*leaving, [c, h, w]])


def _checkerboard(channels: int, height: int, width: int) -> Tensor:
    return ((torch.arange(height)[:, None] + torch.arange(width)) % 2 == 0).repeat(channels, 1, 1)
