"""Points that a user gives in their own terms: rows, or a dict of constrained parameters."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .density import Density
from .errors import InputError
from .params import by_name


def read_points(density: Density, points: Any, label: str) -> Tensor:
    """As columns, from one point or from several along a first axis."""
    params = density.layout.params
    given = points if isinstance(points, Mapping) else dict.fromkeys(params, points)
    if density.named != isinstance(points, Mapping) or given.keys() != params.keys():
        form = f"a dict of {', '.join(params)}" if density.named else "a vector, or rows"
        raise InputError(f"{label} must be {form}.")
    parts = []
    for name, param in params.items():
        which, value = f"{label}[{name!r}]" if density.named else label, given[name]
        try:
            array = np.array(value.numpy(force=True) if torch.is_tensor(value) else value, float)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{which} must hold numbers, not {value!r:.80}.") from None
        if param.shape not in (array.shape, array.shape[1:]) or not array.size:
            raise InputError(
                f"{which} must have the shape {param.shape}, or that after a first axis for "
                f"several points, not {array.shape}."
            )
        parts.append(torch.tensor(array).reshape(-1, math.prod(param.shape)))
        if len(blank := parts[-1].isnan().any(dim=1).nonzero()):
            raise InputError(f"{which} has a blank or NaN in point {blank[0].item() + 1}.")
    if len({len(part) for part in parts} - {1}) > 1:
        raise InputError(f"{label} gives its parameters for different numbers of points.")
    return torch.cat([part.expand(max(map(len, parts)), -1) for part in parts], dim=1)


def is_allowed(density: Density, columns: Tensor) -> Tensor:
    """Which points meet their constraints."""
    if density.binary:
        return ((columns == 0) | (columns == 1)).all(dim=1)
    return _meet(density, columns) | _meet(density, columns.float())  # as draws may be rounded


def _meet(density: Density, columns: Tensor) -> Tensor:
    values = by_name(density.layout.shapes, columns)
    checks = [p.constraint.check(values[name]) for name, p in density.layout.params.items()]
    return torch.cat([check.reshape(len(columns), -1) for check in checks], dim=1).all(dim=1)


def read_init(density: Density, init: Any) -> Tensor:
    """As unconstrained rows."""
    columns = read_points(density, init, "init")
    if not (allowed := is_allowed(density, columns)).all():
        rule = "0 and 1" if density.binary else "its constraints"
        raise InputError(
            f"Point {int(allowed.int().argmin()) + 1} of init does not keep to {rule}."
        )
    return density.layout.from_columns(columns)
