"""The default network."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..envs import Shape

FAST_PATH_ROWS = 192
"""With fewer rows than this, oneDNN's fixed costs outweigh its speed."""


class MLP(nn.Module):
    """One ReLU trunk for the forward logits, the backward logits and the log flow.

    With `mixed`, the trunk computes in bfloat16 if the CPU has instructions for it and the inputs
    are one-hot, which it holds exactly. The weights and the head stay float32.
    """

    offsets: Tensor

    def __init__(self, shape: Shape, hidden: Sequence[int], mixed: bool = False) -> None:
        super().__init__()
        self.levels, self.inputs = shape.levels, shape.inputs
        self.outputs = [shape.forward_actions, shape.backward_actions, 1]
        self.mixed = mixed and bool(self.levels) and _has_bfloat16()
        sizes = [self.inputs, *hidden]
        self.trunk = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.head = nn.Linear(sizes[-1], sum(self.outputs))
        offsets = torch.arange(shape.features) * (shape.levels or 1)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        n, full = len(features), self.head.weight.dtype
        large = n >= FAST_PATH_ROWS and features.is_cpu and full == torch.float32
        dtype = torch.bfloat16 if large and self.mixed else full
        x = features.new_zeros(_bucket(n) if large else n, self.inputs, dtype=dtype)
        if self.levels:
            x.scatter_(1, features + self.offsets, 1.0)
        else:
            x[:n] = features
        if large and not self.mixed and _mkl_is_slow():
            x = x.to_mkldnn()
        for layer in cast(Iterable[nn.Linear], self.trunk):
            x = F.linear(x, layer.weight.to(dtype), layer.bias.to(dtype)).relu_()
        # With so few outputs, both this product and the softmax are faster transposed.
        out = torch.addmm(self.head.bias[:, None], self.head.weight, x.to_dense().to(full).T)
        forward, backward, log_flow = out[:, :n].split_with_sizes(self.outputs)
        return {"forward": forward.T, "backward": backward.T, "log_flow": log_flow.squeeze(0)}


@cache
def _has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and bool(
        torch.cpu.get_capabilities().get("avx512_bf16")
    )


@cache
def _mkl_is_slow() -> bool:
    """MKL, PyTorch's default, leaves AVX-512 unused on AMD. oneDNN is twice as fast there."""
    cpu = torch.cpu.get_capabilities()
    return (
        torch.backends.mkldnn.is_available()
        and bool(cpu.get("avx512_f"))
        and "AMD" in cpu["cpu_name"]
    )


def _bucket(n: int) -> int:
    """Round up to one of a few sizes: oneDNN compiles a kernel for each shape that it meets."""
    step = max(32, 1 << (n.bit_length() - 4))
    return -(-n // step) * step
