"""Weights as plain arrays, which is how they travel and how they are stored."""

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..envs.env import Array

Weights = dict[str, Array]


def export(tensors: Mapping[str, Tensor]) -> Weights:
    """CPU copies, which later updates leave alone."""
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


def load_weights(module: nn.Module, weights: Weights) -> None:
    """Set every parameter and buffer."""
    with warnings.catch_warnings(action="ignore"):  # that Ray's arrays are read-only
        tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    module.load_state_dict(tensors)
