"""Tells, without knowing Z, whether an energy model is improving or has diverged."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..envs.env import Array
from ..models.weights import Weights
from .fitting import in_chunks

NEIGHBOURS, NEAREST, FARTHEST = 2048, 0.03, 1.0
WORSE = 1.25
"""A model has diverged if its error on training rows has grown by this factor from the least."""
MAX_GAP = 6.0
"""So has one whose f differs between data and chains by this many of its sds, or of √dim."""


def contrast(rows: Tensor, binary: bool) -> Callable[[nn.Module], Tensor]:
    """Each row's mean log σ(f(x) − f(x′)) over fixed neighbours x′, a proper score that needs no Z.

    A neighbour has one bit flipped, which gives the pseudo-likelihood; or Gaussian noise added
    (Ceylan and Gutmann 2018).
    """
    rng, n, dim = np.random.default_rng(0), len(rows), math.prod(rows.shape[1:])
    x = rows.flatten(1).repeat(each := math.ceil(NEIGHBOURS / max(n, 1)), 1)
    if binary:
        flip = torch.tensor(rng.integers(dim, size=(len(x), 1)) == np.arange(dim)).to(x)
        near = (x - flip).abs()
    else:
        reach = NEAREST * (FARTHEST / NEAREST) ** rng.random((len(x), 1)) * math.sqrt(2 / dim)
        near = x + torch.tensor(reach * rng.standard_normal(x.shape)).to(x)

    def score(energy: nn.Module) -> Tensor:
        there = in_chunks(energy, near.unflatten(1, rows.shape[1:])).view(each, n)
        return F.logsigmoid(in_chunks(energy, rows) - there).mean(dim=0)

    return score


@dataclass
class Guard:
    rows: Tensor
    """Some of the training rows."""
    judge: Callable[[Weights], Array]
    """Their `contrast`."""
    least_error: float = math.inf
    gap: float = 0.0

    def follow(self, gap: float) -> None:
        """Note an update's difference in f between data and chains."""
        self.gap += (abs(gap) - self.gap) / 16

    def error(self, weights: Weights) -> float:
        return -float(self.judge(weights).mean())

    def trouble(self, energy: nn.Module, error: float) -> str | None:
        """What has gone wrong, if anything."""
        if not math.isfinite(self.gap):
            return "the energy or its gradient was not finite"
        spread = in_chunks(energy, self.rows).std(correction=0).item()
        if self.gap > MAX_GAP * max(spread, math.sqrt(self.rows[0].numel())):
            return f"the chains lost track of the model: their f was {self.gap:.3g} from the data's"
        if not error <= WORSE * self.least_error + 0.01:
            return "the model grew worse at telling its own training rows from their neighbours"
        return None
