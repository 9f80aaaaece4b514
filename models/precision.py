"""Faster matrix products, where the device offers them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch


@cache
def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    native = torch.cpu.get_capabilities().get("avx512_bf16")
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(native)


@cache
def mkl_is_slow() -> bool:
    """MKL, PyTorch's default, leaves AVX-512 unused on AMD. oneDNN is twice as fast there."""
    cpu = torch.cpu.get_capabilities()
    wide_amd = bool(cpu.get("avx512_f")) and "AMD" in cpu["cpu_name"]
    return torch.backends.mkldnn.is_available() and wide_amd


@contextmanager
def fast_products() -> Iterator[None]:
    """Sends float32 products to oneDNN where MKL is slow.

    Allowing bfloat16 is the switch for that. Only Intel's processors take up the offer.
    """
    products: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    products.fp32_precision = "bf16" if mkl_is_slow() else before
    try:
        yield
    finally:
        products.fp32_precision = before


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """Within it, layers multiply in bfloat16 if the device has instructions for that."""
    able = has_bfloat16(device)
    return torch.autocast(device.type if able else "cpu", torch.bfloat16, wanted and able, False)


def is_mixed(device: torch.device) -> bool:
    return has_bfloat16(device) and torch.is_autocast_enabled(device.type)
