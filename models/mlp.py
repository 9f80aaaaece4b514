"""The default network."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn

from ..envs import Shape

ONEDNN_MIN_ROWS = 128


class MLP(nn.Module):
    """One ReLU trunk for the forward logits, the backward logits and the log flow.

    The head starts at zero, so both policies start uniform.
    """

    offsets: Tensor

    def __init__(self, shape: Shape, hidden: Sequence[int]) -> None:
        super().__init__()
        self.levels, self.inputs = shape.levels, shape.features * (shape.levels or 1)
        self.outputs = [shape.forward_actions, shape.backward_actions, 1]
        sizes = [self.inputs, *hidden]
        self.trunk = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.head = nn.Linear(sizes[-1], sum(self.outputs))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        offsets = torch.arange(shape.features) * (shape.levels or 1)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        n = len(features)
        onednn = n >= ONEDNN_MIN_ROWS and _onednn_is_faster(features.device, self.head.weight.dtype)
        x = self.head.weight.new_zeros(_bucket(n) if onednn else n, self.inputs)
        if self.levels:
            x.scatter_(1, features + self.offsets, 1.0)
        else:
            x[:n] = features
        x = x.to_mkldnn() if onednn else x
        for layer in self.trunk:
            x = layer(x).relu_()
        forward, backward, log_flow = self.head(x).to_dense()[:n].split(self.outputs, dim=1)
        return {"forward": forward, "backward": backward, "log_flow": log_flow.squeeze(1)}


@cache
def _onednn_is_faster(device: torch.device, dtype: torch.dtype) -> bool:
    """MKL, PyTorch's default, leaves AVX-512 unused on AMD. oneDNN is twice as fast there."""
    if device.type != "cpu" or dtype != torch.float32 or not torch.backends.mkldnn.is_available():
        return False
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_f")) and "AMD" in str(cpu.get("cpu_name"))


def _bucket(n: int) -> int:
    """Round up by at most 1/8: oneDNN compiles a kernel for each shape that it meets."""
    step = max(32, 1 << (n.bit_length() - 4))
    return -(-n // step) * step
