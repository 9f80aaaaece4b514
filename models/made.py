"""MADE (Germain et al. 2015): the chain rule in one pass of a masked network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .nets import zeroed


class Masked(nn.Linear):
    """A unit of degree k sees only inputs of degree at most k. Degrees are sorted."""

    mask: Tensor

    def __init__(self, inputs: Tensor, outputs: Tensor) -> None:
        super().__init__(len(inputs), len(outputs))
        self.register_buffer("mask", (inputs <= outputs[:, None]).float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight * self.mask, self.bias)

    def part(self, x: Tensor, units: slice) -> Tensor:
        """Some units of one degree, given just the inputs that they see."""
        return F.linear(x, self.weight[units, : x.shape[1]], self.bias[units])


class MADE(nn.Module):
    """p(x) = Πᵢ p(xᵢ | x₁ … xᵢ₋₁) for binary x. A unit's degree is how many variables it knows."""

    def __init__(self, shape: Sequence[int], hidden: Sequence[int]) -> None:
        super().__init__()
        self.shape, known = tuple(shape), torch.arange(torch.Size(shape).numel())
        spread = [1 + torch.arange(width) * (len(known) - 1) // width for width in hidden]
        self.layers = nn.ModuleList(Masked(a, b) for a, b in pairwise([known + 1, *spread, known]))
        self.direct = Masked(known + 1, known)
        zeroed(self.layers[-1]), zeroed(self.direct)
        self._knowing = [torch.searchsorted(d, known, right=True).tolist() for d in spread]

    def forward(self, x: Tensor) -> Tensor:
        """The logit of each variable, given those before it."""
        *hidden, last = self.layers
        h = x
        for layer in hidden:
            h = layer(h).relu()
        logits: Tensor = last(h).to(x.dtype) + self.direct(x)
        return logits

    def log_prob(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        return -F.binary_cross_entropy_with_logits(self(x), x, reduction="none").sum(dim=1)

    def start_at(self, log_odds: Tensor) -> None:
        """Begin as independent variables."""
        self.direct.bias.data.copy_(log_odds)

    @torch.no_grad()
    def sample(self, n: int) -> Tensor:
        """One variable at a time. Each unit is computed once, when its last input is drawn."""
        *hidden, last = cast(list[Masked], list(self.layers))
        x, *values = (last.bias.new_zeros(layer.in_features, n).T for layer in (*hidden, last))
        for i in range(x.shape[1]):
            seen = x[:, :i]
            for layer, h, knowing in zip(hidden, values, self._knowing, strict=True):
                new = slice(knowing[i - 1] if i else 0, knowing[i])
                h[:, new] = layer.part(seen, new).relu()
                seen = h[:, : new.stop]
            logit = last.part(seen, slice(i, i + 1)) + self.direct.part(x[:, :i], slice(i, i + 1))
            x[:, i : i + 1] = logit.sigmoid().bernoulli()
        return x.reshape(n, *self.shape)
