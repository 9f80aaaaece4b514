"""Adapts a user's model that builds its distribution when it is called."""

from typing import Any

import torch
from torch import Tensor, nn


class Lazy(nn.Module):
    """A module whose call returns a `torch.distributions.Distribution`, as zuko's flows do."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def log_prob(self, x: Tensor) -> Any:
        return self.module().log_prob(x)

    def sample(self, n: int) -> Any:
        return self.module().sample(torch.Size([n]))
