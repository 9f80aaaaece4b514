"""Named, shaped and constrained parameters, as one unconstrained vector."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints
from torch.distributions.constraints import Constraint

from .errors import InputError
from .settings import suggest

NAMED = ("real", "positive", "nonnegative", "unit_interval", "simplex", "corr_cholesky")
BOUNDED = {
    "interval": ("lower_bound", "upper_bound"),
    "greater_than": ("lower_bound",),
    "less_than": ("upper_bound",),
}
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Param:
    shape: tuple[int, ...]
    constraint: Constraint = constraints.real

    @classmethod
    def parse(cls, name: str, given: Any) -> "Param":
        """From sizes and at most one constraint: `()`, `8`, `positive`, `(3, "simplex")`."""
        parts = _flat(given)
        shape = tuple(int(part) for part in parts if isinstance(part, int | np.integer))
        others = [_constraint(part) for part in parts if not isinstance(part, int | np.integer)]
        if len(others) > 1 or min(shape, default=1) < 1:
            raise InputError(f"{name} needs positive sizes and at most one constraint")
        param = cls(shape, *others)
        try:
            free = torch.zeros(param.free_shape)
            fits = param.transform(free).shape == shape and free.numel()
        except NotImplementedError:
            raise InputError(
                f"{name}: PyTorch has no bijection onto {param.constraint}. Parameters must be "
                "continuous; for a covariance, use positive scales and a corr_cholesky factor"
            ) from None
        except (ValueError, RuntimeError):
            fits = False
        if not fits:
            raise InputError(f"{name}: the shape {shape} does not suit {param.constraint}")
        return param

    def describe(self) -> list[int | str]:
        """The inverse of `parse`, for the constraints that text can name."""
        for name in NAMED:
            if repr(self.constraint) == repr(getattr(constraints, name)):
                return [*self.shape, name]
        for name, bounds in BOUNDED.items():
            if type(self.constraint) is getattr(constraints, name):
                values = (str(getattr(self.constraint, bound)) for bound in bounds)
                return [*self.shape, f"{name}({', '.join(values)})"]
        return [*self.shape, repr(self.constraint)]

    @cached_property
    def transform(self) -> Transform:
        transform: Transform = biject_to(self.constraint)
        return transform

    @cached_property
    def free_shape(self) -> tuple[int, ...]:
        return tuple(self.transform.inverse_shape(self.shape))


@dataclass(frozen=True)
class Layout:
    """Where each parameter lies in the vector that the chains move."""

    params: Mapping[str, Param]

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(param.free_shape) for param in self.params.values()]

    @property
    def dim(self) -> int:
        return sum(self.sizes)

    @property
    def shapes(self) -> Shapes:
        return {name: param.shape for name, param in self.params.items()}

    def constrain(self, x: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """From `[n, dim]`: each parameter as `[n, *shape]`, and the log-Jacobian `[n]`."""
        values, log_jacobian = {}, x.new_zeros(len(x))
        for (name, param), part in zip(self.params.items(), x.split(self.sizes, 1), strict=True):
            free = part.reshape(len(x), *param.free_shape)
            values[name] = param.transform(free)
            if param.constraint is not constraints.real:
                terms = param.transform.log_abs_det_jacobian(free, values[name])
                log_jacobian = log_jacobian + terms.reshape(len(x), -1).sum(dim=1)
        return values, log_jacobian

    def to_columns(self, x: Tensor) -> Tensor:
        """The constrained values, side by side."""
        return torch.cat([value.reshape(len(x), -1) for value in self.constrain(x)[0].values()], 1)

    def from_columns(self, columns: Tensor) -> Tensor:
        """The inverse of `to_columns`."""
        values = by_name(self.shapes, columns)
        parts = [param.transform.inv(values[name]) for name, param in self.params.items()]
        return torch.cat([part.reshape(len(columns), -1) for part in parts], dim=1)

    def fixed_columns(self) -> list[int]:
        """Those that a constraint holds constant, such as a triangular matrix's zeros."""
        x = torch.arange(2 * self.dim).double().sin().view(2, -1)
        first, second = self.to_columns(x)
        fixed: list[int] = (first == second).nonzero()[:, 0].tolist()
        return fixed

    def at_bounds(self, columns: Tensor) -> Tensor:
        """Which rows are so near a bound that their precision cannot follow a step towards it."""
        x = self.from_columns(columns)
        step = x.sign() * ~self.is_real()
        lost = (self.from_columns(self.to_columns(x + step)) - (x + step)) * step
        return ~(lost.abs() < 0.2).all(dim=1)

    def is_real(self) -> Tensor:
        """Which coordinates have no constraint."""
        real = [repr(param.constraint) == repr(constraints.real) for param in self.params.values()]
        return torch.tensor(real).repeat_interleave(torch.tensor(self.sizes))


def by_name(shapes: Shapes, columns: Any) -> dict[str, Any]:
    """Views of an array's or tensor's last axis, in each parameter's shape."""
    named, start = {}, 0
    for name, shape in shapes.items():
        part = columns[..., start : (start := start + math.prod(shape))]
        named[name] = part.reshape((*columns.shape[:-1], *shape))
    return named


def column_names(shapes: Shapes) -> list[str]:
    """As ArviZ writes them: `mu`, `theta[0]`, `L[1, 0]`."""
    return [
        f"{name}{list(index) if shape else ''}"
        for name, shape in shapes.items()
        for index in np.ndindex(*shape)
    ]


def _flat(given: Any) -> list[Any]:
    if isinstance(given, list | tuple):
        return [part for inner in given for part in _flat(inner)]
    return [] if given is None else [given]


def _constraint(given: Any) -> Constraint:
    if isinstance(given, str):
        name, _, rest = given.replace(" ", "").partition("(")
        if name in NAMED and not rest:
            given = getattr(constraints, name)
        elif name in BOUNDED:
            try:
                given = getattr(constraints, name)(*map(float, re.sub(r"\)$", "", rest).split(",")))
            except (TypeError, ValueError):
                form = f"{name}({', '.join(BOUNDED[name])})"
                raise InputError(f"write {given!r} as {form}, and quote it in YAML") from None
        else:
            raise InputError(
                f"there is no constraint {given!r}. {suggest(name, [*NAMED, *BOUNDED])}"
            )
    if not isinstance(given, Constraint):
        raise InputError(f"{given!r:.80} is neither a size nor a torch.distributions constraint")
    if isinstance(given, constraints.interval):
        width = torch.as_tensor(given.upper_bound - given.lower_bound)
        if not (width.isfinite() & (width > 0)).all():
            raise InputError(f"{given} needs finite bounds, the lower one first")
    return given
