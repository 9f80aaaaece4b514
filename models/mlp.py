"""The default network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..envs import Shape
from .precision import has_bfloat16, mkl_is_slow

FAST_PATH_ROWS = 192
"""With fewer rows than this, oneDNN's fixed costs outweigh its speed."""
LOOKUP_LEVELS, LOOKUP_LEVELS_WITH_GRADIENTS = 8, 64
"""With more levels, summing columns of the first layer beats multiplying it by one-hot rows."""


class MLP(nn.Module):
    """One ReLU trunk for the forward logits, the backward logits and the log flow.

    With `mixed`, the trunk computes in bfloat16 if the device has instructions for it and the
    inputs are one-hot, which it holds exactly. The weights and the head stay float32.
    """

    def __init__(self, shape: Shape, hidden: Sequence[int], mixed: bool = False) -> None:
        super().__init__()
        self.levels = shape.levels
        self.outputs = [shape.forward_actions, shape.backward_actions, 1]
        self.mixed = mixed and bool(self.levels)
        self.trunk = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise([shape.inputs, *hidden]))
        self.head = nn.Linear(hidden[-1], sum(self.outputs))

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        n, full = len(features), self.head.weight.dtype
        large = n >= FAST_PATH_ROWS and features.is_cpu and full == torch.float32
        worth_casting = large or (features.is_cuda and torch.is_grad_enabled())
        mixed = self.mixed and worth_casting and has_bfloat16(features.device)
        dtype = torch.bfloat16 if mixed else full
        layers = cast(list[nn.Linear], list(self.trunk))
        x = F.pad(features, (0, 0, 0, _bucket(n) - n)) if large else features
        most = LOOKUP_LEVELS_WITH_GRADIENTS if torch.is_grad_enabled() else LOOKUP_LEVELS
        if self.levels and self.levels > most:
            x = _look_up(layers.pop(0), x, self.levels).relu_()
        elif self.levels:
            one_hot = torch.eye(self.levels, dtype=dtype, device=x.device)
            x = one_hot.index_select(0, x.flatten()).view(len(x), -1)
        x = x.to_mkldnn() if large and not mixed and mkl_is_slow() else x.to(dtype)
        for layer in layers:
            x = F.linear(x, layer.weight.to(dtype), layer.bias.to(dtype)).relu_()
        # With so few outputs, both this product and the softmax are faster transposed.
        out = torch.addmm(self.head.bias[:, None], self.head.weight, x.to_dense().to(full).T)
        forward, backward, log_flow = out[:, :n].split_with_sizes(self.outputs)
        return {"forward": forward.T, "backward": backward.T, "log_flow": log_flow.squeeze(0)}


def _look_up(layer: nn.Linear, codes: Tensor, levels: int) -> Tensor:
    """`layer(one_hot(codes))`, without building the one-hot rows."""
    columns = codes + torch.arange(0, layer.in_features, levels, device=codes.device)
    return F.embedding_bag(columns, layer.weight.T.contiguous(), mode="sum") + layer.bias


def _bucket(n: int) -> int:
    """Round up to one of a few sizes: oneDNN compiles a kernel for each shape that it meets."""
    step = max(32, 1 << (n.bit_length() - 4))
    return -(-n // step) * step
