"""The plain networks inside flows and energies."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def perceptron(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """Smooth, and 0 everywhere at first."""
    layers: list[nn.Module] = []
    for a, b in pairwise([inputs, *hidden]):
        layers += [nn.Linear(a, b), nn.SiLU()]
    return nn.Sequential(*layers, zeroed(nn.Linear(hidden[-1], outputs)))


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
