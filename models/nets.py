"""The plain networks inside flows and energies."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .precision import is_mixed, mixed_precision

WIDE = 128
"""Narrower layers gain nothing from bfloat16."""


class Perceptron(nn.Module):
    """Smooth, and 0 everywhere at first.

    Under mixed precision only products between wide hidden layers round: a table's columns may be
    related more closely than bfloat16 can tell.
    """

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Linear(a, b) for a, b in pairwise([inputs, *hidden, outputs])
        )
        zeroed(self.layers[-1])

    def forward(self, x: Tensor) -> Tensor:
        layers, mixed = cast(list[nn.Linear], list(self.layers)), is_mixed(x.device)
        h = x.flatten(1).T  # with rows along the last axis, even one column vectorises
        with mixed_precision(x.device, False) if mixed else nullcontext():
            for i, layer in enumerate(layers):
                w, h = layer.weight, F.silu(h) if i else h
                if mixed and 0 < i < len(layers) - 1 and min(w.shape) >= WIDE:
                    w, h = w.bfloat16(), h.bfloat16()
                h = w @ h + layer.bias[:, None]
        return h.T


class ResidualNet(nn.Module):
    """3×3 convolutions that keep an image's size, and give 0 at first.

    There is no batch normalisation, so an image's density never depends on its batch.
    """

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        """The first width is the trunk's, and each further one is a residual block's."""
        super().__init__()
        width = hidden[0]
        self.first = nn.Conv2d(inputs, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(),
                nn.Conv2d(width, inner, 3, padding=1),
                nn.ReLU(),
                nn.Conv2d(inner, width, 1),
            )
            for inner in hidden[1:]
        )
        self.last = zeroed(nn.Conv2d(width, outputs, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            x = x + block(x)
        out: Tensor = self.last(F.relu(x))
        return out


def zeroed(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
