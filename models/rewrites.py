"""Equal forms of a few operations, from which Inductor makes faster loops over many rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

THIN = 12
"""A matrix product with a side this short is faster fused with its neighbours than in BLAS."""


def before_broadcasting(operation: Callable[..., Tensor], *args: Any, **named: Any) -> Any:
    """A distribution repeats its scale for each row of data, then takes the logarithm of each."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if len(tensors) != 1 or not (repeats := _repeated_axes(tensors[0])):
        return NotImplemented
    index = tuple(slice(1) if i in repeats else slice(None) for i in range(tensors[0].ndim))
    once = operation(*(arg[index] if isinstance(arg, Tensor) else arg for arg in args), **named)
    return _stored(once).expand(tensors[0].shape)


def divide(a: Tensor, b: Any) -> Any:
    """A reciprocal is shared with the gradient, and leaves a loop over the data."""
    if (
        isinstance(a, Tensor)
        and isinstance(b, Tensor)
        and a.is_floating_point()
        and a.dtype == b.dtype
    ):
        return a * b.reciprocal()
    return NotImplemented


def multiply(a: Tensor, b: Tensor) -> Any:
    """Unrolled along its short side."""
    (rows, inner), columns = a.shape, b.shape[1]
    if not a.is_cpu or not 0 < min(rows, inner, columns) <= THIN:
        return NotImplemented
    if columns < rows and columns <= THIN:
        return multiply(b.T, a.T).T
    if inner > THIN:
        return torch.stack([(row[:, None] * b).sum(dim=0) for row in a])
    return _stored(unroll(a, b)) if rows <= THIN else unroll(a, b)


def unroll(a: Tensor, b: Tensor) -> Any:
    """A product as a sum of a few outer products, which fuses with what follows."""
    if not a.is_cpu or not 0 < len(b) <= THIN:
        return NotImplemented
    return sum((a[:, k, None] * b[k] for k in range(1, len(b))), a[:, :1] * b[0])


def concatenate(parts: Sequence[Tensor], dim: int = 0) -> Any:
    """With the first axis, which is the chains', adjacent in memory."""
    if (
        len({part.ndim for part in parts}) > 1
        or not parts[0].is_cpu
        or not (dim := dim % parts[0].ndim)
    ):
        return NotImplemented
    order = [dim, *(i for i in range(1, parts[0].ndim) if i != dim), 0]
    joined = torch.cat([part.permute(order) for part in parts])
    return joined.permute([order.index(i) for i in range(len(order))])


def stack(parts: Sequence[Tensor], dim: int = 0) -> Any:
    return concatenate([part.unsqueeze(dim) for part in parts], dim)


def _repeated_axes(x: Tensor) -> list[int]:
    return [i for i, size in enumerate(x.shape) if size > 1 and x.stride(i) == 0]


def _stored(x: Tensor) -> Tensor:
    """Makes Inductor compute it once, in this order, and not in each loop that reads it."""
    x = x.contiguous()
    return x.as_strided(x.shape, x.stride())


aten = torch.ops.aten
OF_PARAMETERS = (
    *(aten.log.default, aten.log1p.default, aten.exp.default, aten.sqrt.default),
    *(aten.reciprocal.default, aten.lgamma.default, aten.digamma.default, aten.neg.default),
    *(aten.pow.Tensor_Scalar, aten.mul.Tensor, aten.mul.Scalar, aten.add.Tensor),
)
REWRITES: dict[Any, Callable[..., Any]] = {
    **{operation: partial(before_broadcasting, operation) for operation in OF_PARAMETERS},
    aten.div.Tensor: divide,
    aten.mm.default: multiply,
    aten.cat.default: concatenate,
    aten.stack.default: stack,
}
