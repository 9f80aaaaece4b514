"""Energy models: modules f from `[n, *shape]` to `[n]`, with p(x) ∝ exp f(x)."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .nets import Perceptron, zeroed
from .precision import has_bfloat16

MAX_ENUMERATED, MAX_ENUMERATED_BY_A_NET = 20, 16


class RBM(nn.Module):
    """p(v, h) ∝ exp(b·v + c·h + vᵀWh) for binary v and h (Smolensky 1986)."""

    def __init__(self, visible: int, hidden: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(visible, hidden) * math.sqrt(2 / visible))
        self.visible_bias = nn.Parameter(torch.zeros(visible))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))

    def forward(self, v: Tensor) -> Tensor:
        """f(v) = b·v + Σⱼ softplus(cⱼ + (vᵀW)ⱼ), which sums h out."""
        v = v.flatten(1)
        return (v * self.visible_bias).sum(dim=1) + F.softplus(self.up(v)).sum(dim=1)

    def up(self, v: Tensor) -> Tensor:
        """The log odds of each hidden unit, given v."""
        return v @ self.weight + self.hidden_bias

    def down(self, h: Tensor) -> Tensor:
        """The log odds of each visible unit, given h."""
        return h @ self.weight.T + self.visible_bias

    @torch.no_grad()
    def gibbs(self, v: Tensor, sweeps: int, uniform: Callable[..., Tensor], mixed: bool) -> Tensor:
        """Block Gibbs sampling: h given v, then v given h. `uniform(*shape)` is on [0, 1)."""
        w = self.weight.bfloat16() if mixed and has_bfloat16(v.device) else self.weight
        for _ in range(sweeps):
            h = uniform(len(v), w.shape[1]).lt_((v.to(w) @ w + self.hidden_bias).sigmoid_())
            v = uniform(*v.shape).lt_((h.to(w) @ w.T + self.visible_bias).sigmoid_())
        return v

    def start_at(self, log_odds: Tensor) -> None:
        """Begin near independent variables, with each hidden unit on half the time."""
        self.hidden_bias.data.copy_(-log_odds.sigmoid().to(self.weight) @ self.weight)
        self.visible_bias.data.copy_(log_odds - self.weight.sum(dim=1) / 2)


class NetEnergy(nn.Module):
    """f(x) = net(x) + log q(x), for independent q: standard Gaussians, or coins.

    The net grows at most linearly, so Z is finite.
    """

    log_odds: Tensor

    def __init__(self, net: nn.Module, dim: int, binary: bool) -> None:
        super().__init__()
        self.net, self.binary = net, binary
        self.register_buffer("log_odds", torch.zeros(dim))

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1)
        log_q = flat * (self.log_odds if self.binary else -flat / 2)
        f: Tensor = self.net(x).squeeze(1) + log_q.sum(dim=1)
        return f

    def start_at(self, log_odds: Tensor) -> None:
        self.log_odds.copy_(log_odds)


def mlp_energy(shape: Sequence[int], hidden: Sequence[int], binary: bool) -> NetEnergy:
    dim = math.prod(shape)
    return NetEnergy(Perceptron(dim, hidden, 1), dim, binary)


def conv_energy(shape: Sequence[int], widths: Sequence[int], binary: bool) -> NetEnergy:
    """Each convolution halves the image's sides."""
    layers: list[nn.Module] = []
    for a, b in pairwise([shape[0], *widths]):
        layers += [nn.Conv2d(a, b, 3, stride=2, padding=1), nn.SiLU()]
    area = math.prod(math.ceil(side / 2 ** len(widths)) for side in shape[1:])
    head = zeroed(nn.Linear(widths[-1] * area, 1))
    return NetEnergy(nn.Sequential(*layers, nn.Flatten(), head), math.prod(shape), binary)


@torch.no_grad()
def exact_log_z(energy: nn.Module, shape: Sequence[int]) -> float | None:
    """Of a binary model, if it has few enough variables, or an RBM few enough hidden ones."""
    dim, like = math.prod(shape), next(energy.parameters())
    if isinstance(energy, RBM) and (units := len(energy.hidden_bias)) <= min(dim, MAX_ENUMERATED):
        return _log_sum(
            lambda h: h @ energy.hidden_bias + F.softplus(energy.down(h)).sum(dim=1), units, like
        )
    if dim <= (MAX_ENUMERATED if isinstance(energy, RBM) else MAX_ENUMERATED_BY_A_NET):
        return _log_sum(lambda x: energy(x.unflatten(1, tuple(shape))), dim, like)
    return None


def _log_sum(f: Callable[[Tensor], Tensor], bits: int, like: Tensor) -> float:
    """log Σ exp f over every binary vector."""
    chunks = torch.arange(2**bits).split(4096)
    sums = [
        f((c[:, None] >> torch.arange(bits) & 1).to(like)).double().logsumexp(0) for c in chunks
    ]
    return float(torch.stack(sums).logsumexp(0))
