"""RealNVP (Dinh et al. 2017) and NICE (Dinh et al. 2015).

A layer maps x to `(y, log |det ∂y/∂x|)`, from the data towards the noise, and has an `inverse`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .nets import Perceptron, ResidualNet

MAX_LOG_SCALE = 2.0
SMALLEST_SIDE = 4
"""An image is squeezed while that leaves its sides whole and at least this long."""


class AffineCoupling(nn.Module):
    """y = b⊙x + (1−b)⊙(x⊙exp s(b⊙x) + t(b⊙x)), with log det = Σ (1−b)⊙s.

    b is 1 for the first `kept` columns or channels. They come out last, so that a chain of
    couplings alternates.
    """

    def __init__(self, kept: int, net: nn.Module) -> None:
        super().__init__()
        self.kept, self.net = kept, net

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        kept, moved = x.split([self.kept, x.shape[1] - self.kept], dim=1)
        s, t = _scale_and_shift(self.net(kept), moved)
        return _join(moved * s.exp() + t, kept), s.flatten(1).sum(dim=1)

    def inverse(self, y: Tensor) -> Tensor:
        moved, kept = y.split([y.shape[1] - self.kept, self.kept], dim=1)
        s, t = _scale_and_shift(self.net(kept), moved)
        return _join(kept, (moved - t) * (-s).exp())


class CheckerboardCoupling(nn.Module):
    """The same, where b is 1 at the pixels whose row + column has this parity."""

    b: Tensor

    def __init__(self, height: int, width: int, parity: int, net: nn.Module) -> None:
        super().__init__()
        self.net, place = net, torch.arange(height)[:, None] + torch.arange(width)
        self.register_buffer("b", (place % 2 == parity).float(), persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        s, t = _scale_and_shift((1 - self.b) * self.net(self.b * x), x)
        return x * s.exp() + t, s.flatten(1).sum(dim=1)

    def inverse(self, y: Tensor) -> Tensor:
        s, t = _scale_and_shift((1 - self.b) * self.net(self.b * y), y)
        return (y - t) * (-s).exp()


def _scale_and_shift(output: Tensor, moved: Tensor) -> tuple[Tensor, Tensor]:
    """A net gives t and then s along axis 1. If it gives only t, the coupling is NICE's."""
    t, *s = output.to(moved.dtype).split(moved.shape[1], dim=1)
    return MAX_LOG_SCALE * (s[0] / MAX_LOG_SCALE).tanh() if s else torch.zeros_like(t), t


def _join(a: Tensor, b: Tensor) -> Tensor:
    """Rows stay adjacent in memory, as a `Perceptron` likes them."""
    return torch.cat([a.T, b.T]).T if a.ndim == 2 else torch.cat([a, b], dim=1)


class Deal(nn.Module):
    """The even columns, then the odd ones. Some round of this parts any two columns."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _join(x[:, ::2], x[:, 1::2]), x.new_zeros(len(x))

    def inverse(self, y: Tensor) -> Tensor:
        return y[:, self(torch.arange(y.shape[1], device=y.device)[None])[0][0].argsort()]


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
    """y = x + (w − 1)·4 tanh(x/4) + Σₖ aₖ tanh(bₖ(x − cₖ)) in each column, with w, a, b > 0.

    A coupling is linear in the variables that it moves. This bends them. It starts near y = x, and
    keeps that slope in the tails, where no rows would correct it.
    """

    def __init__(self, dim: int, stairs: int = 12) -> None:
        super().__init__()
        centres, spacing = torch.linspace(-3, 3, stairs), 6 / (stairs - 1)
        self.log_w = nn.Parameter(torch.full((dim, 1), math.log(0.5)))
        self.log_a = nn.Parameter(torch.full((stairs, dim, 1), math.log(spacing / 4)))
        self.log_b = nn.Parameter(torch.full((stairs, dim, 1), -math.log(spacing)))
        self.c = nn.Parameter(centres.view(-1, 1, 1).repeat(1, dim, 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        w, a, b = self.log_w.exp(), self.log_a.exp(), self.log_b.exp()
        middle, stair = (x.T / 4).tanh(), (b * (x.T - self.c)).tanh()
        y = x.T + (w - 1) * 4 * middle + (a * stair).sum(dim=0)
        slope = w + (1 - w) * middle**2 + (a * b * (1 - stair**2)).sum(dim=0)
        return y.T, slope.log().sum(dim=0)

    def inverse(self, y: Tensor) -> Tensor:
        """By bisection."""
        x, reach = y, (4 * self.log_w.expm1().abs() + self.log_a.exp().sum(dim=0)).T
        for halvings in range(1, 8 * y.element_size()):
            x = x + (y - self(x)[0]).sign() * reach / 2**halvings
        return x


class PerPixel(nn.Module):
    """A layer over rows, applied alike to each pixel's channels."""

    def __init__(self, layer: Staircase) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, log_det = self.layer((pixels := x.movedim(1, -1)).flatten(0, -2))
        return y.reshape(pixels.shape).movedim(-1, 1), log_det.view(len(x), -1).sum(dim=1)

    def inverse(self, y: Tensor) -> Tensor:
        x = self.layer.inverse((pixels := y.movedim(1, -1)).flatten(0, -2))
        return x.reshape(pixels.shape).movedim(-1, 1)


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
    """For rows. Each pair of couplings divides the columns anew.

    With `stairs`, a `Staircase` leads each half of the couplings. A lone column gets nothing else.
    """
    layers: list[nn.Module] = []
    for i in range(couplings):
        if (stairs or dim == 1) and i in (0, couplings // 2):
            layers.append(Staircase(dim))
        if dim > 2 and i % 2 == 0:
            layers.append(Deal())
        if dim > 1:
            kept = (dim + 1 - i % 2) // 2
            net = Perceptron(kept, hidden, (dim - kept) * (2 - additive))
            layers.append(AffineCoupling(kept, net))
    return Flow([Chain([*layers, Diagonal([dim])])], [[dim]])


def multiscale(
    shape: Sequence[int], hidden: Sequence[int], additive: bool = False, stairs: bool = False
) -> Flow:
    """For `[channels, height, width]` images.

    Each scale has three checkerboard couplings, a squeeze and three channel couplings, and the
    next has twice the width. The last has four checkerboard couplings. With `stairs`, a `Staircase`
    leads each scale.
    """

    def net(channels: int) -> nn.Module:
        widths = [width * 2 ** len(scales) for width in hidden]
        return ResidualNet(channels, widths, channels * (2 - additive))

    def checkerboards(count: int) -> list[nn.Module]:
        first: list[nn.Module] = [PerPixel(Staircase(c))] if stairs else []
        return first + [CheckerboardCoupling(h, w, i % 2, net(c)) for i in range(count)]

    (c, h, w), scales, leaving = shape, list[Chain](), []
    while h % 2 == w % 2 == 0 and min(h, w) >= 2 * SMALLEST_SIDE:
        fine = checkerboards(3)
        c, h, w = 2 * c, h // 2, w // 2
        squeezed = [AffineCoupling(c, net(c)) for _ in range(3)]
        scales.append(Chain([*fine, Squeeze(), *squeezed, Diagonal([2 * c, h, w])]))
        leaving.append([c, h, w])
    scales.append(Chain([*checkerboards(4), Diagonal([c, h, w])]))
    return Flow(scales, [*leaving, [c, h, w]])
