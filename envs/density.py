"""The user's target, as one batched function of unconstrained vectors."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .errors import HeadraceError, InputError, own_traceback
from .params import Layout, Param

LinAlgError: type[RuntimeError] = torch.linalg.LinAlgError  # type: ignore[attr-defined]
UNDEFINED = (ValueError, ArithmeticError, LinAlgError)
"""What a target raises at a point where it has no value."""


@dataclass(frozen=True)
class Density:
    """`inspect_target` finds how to call the target, and records it in the last five fields."""

    target: Callable[..., Any]
    layout: Layout
    named: bool = False
    """Whether the target takes one dict of parameters, not a batch of vectors."""
    binary: bool = False
    gradient: bool = True
    """Whether kernels are given its gradient."""
    device: str = "cpu"
    """Where the target's own tensors are."""
    jacobian: bool = True
    """Whether the constraints' log-Jacobian is added, as chains need."""
    looped: bool = False
    """Call a named target once for each row, since `vmap` cannot batch it."""
    why_looped: str = ""
    numpy: bool = False
    widened: bool = False
    """Make a float32 target compute in float64 when it is given float64."""
    precise: bool = True
    """Whether float64 goes in and comes out."""

    @classmethod
    def of(cls, target: Callable[[Tensor], Tensor], dim: int, **how: Any) -> "Density":
        """For a batched function or module of `[n, dim]` tensors."""
        return cls(target, Layout({"x": Param((dim,))}), **how)

    def on(self, device: str) -> "Density":
        """A module that is elsewhere is copied there. A function must follow its argument."""
        target = self.target
        if isinstance(target, torch.nn.Module) and any(
            tensor.device.type != torch.device(device).type
            for tensor in target.state_dict().values()
        ):
            target = copy.deepcopy(target).to(device)
        return replace(self, target=target, device=device)

    def __call__(self, x: Tensor) -> Tensor:
        """log p with the constraints' Jacobian, in the type of `x`; NaN where it is undefined."""
        try:
            with validating(False):
                log_p: Tensor = self.call(x)
            return log_p.to(x)
        except UNDEFINED:
            if type(x) is not Tensor:  # it is being traced
                raise
            return x[:, 0] * torch.nan if len(x) == 1 else torch.cat([*map(self, x.chunk(2))])
        except Exception as error:
            raise HeadraceError(f"The target raised:\n\n{own_traceback(error)}") from error

    def call(self, x: Tensor) -> Any:
        """What the target returns, or raises."""
        # A copy, since the target may write to it.
        x = x.to(self.device, memory_format=torch.contiguous_format, copy=True)
        if not self.named:
            return self._call_target(self.target, x)
        values, log_jacobian = self.layout.constrain(x)
        if self.looped:
            rows = ({name: value[i] for name, value in values.items()} for i in range(len(x)))
            results = [self._call_target(self.target, row) for row in rows]
            log_p = torch.stack([r if isinstance(r, Tensor) else x.new_tensor(r) for r in results])
        else:
            log_p = torch.vmap(lambda row: self._call_target(self.target, row))(values)
        return log_p + log_jacobian.to(log_p) if self.jacobian and log_p.ndim == 1 else log_p

    def log_odds(self, x: Tensor) -> Tensor:
        """For a binary target that offers it: log p(1) − log p(0) of each site, given the rest."""
        target: Any = self.target
        odds: Tensor = self._call_target(target.log_odds, x.to(self.device).contiguous()).to(x)
        return odds

    def require_supported(self, x: Tensor) -> None:
        """Unchecked, some distributions give a finite value outside their support."""
        error = self._objection(x := x.double())
        if self.named and isinstance(error, RuntimeError):  # how a failed check looks under vmap
            while len(x) > 1:
                first, second = x.chunk(2)
                x = first if self._objection(first) else second
            error = replace(self, looped=True)._objection(x)
        if isinstance(error, ValueError):
            raise InputError(
                "One of the target's distributions does not allow its data, or a value that the "
                "chains reached. Check the data, and give each parameter its constraint in "
                f"params=.\n\n{own_traceback(error):.1500}"
            )

    def _objection(self, x: Tensor) -> Exception | None:
        try:
            with validating(True), torch.no_grad(), warnings.catch_warnings(action="ignore"):
                self.call(x)
        except (ValueError, RuntimeError) as error:
            return error
        return None

    def _call_target(self, function: Callable[..., Any], given: Any) -> Any:
        if self.numpy:
            arrays = tree_map_only(Tensor, lambda t: t.double().numpy(force=True), given)
            with np.errstate(all="ignore"):
                return torch.tensor(np.asarray(function(arrays)))
        if not self.precise:
            return function(tree_map_only(Tensor, Tensor.float, given))
        first = next(iter(given.values())) if self.named else given
        with InFloat64() if self.widened and first.dtype == torch.float64 else nullcontext():
            return function(given)


def offers_blocks(target: object) -> bool:
    """Whether a binary target has what block Gibbs needs."""
    return hasattr(target, "blocks") and hasattr(target, "log_odds")


class InFloat64(TorchFunctionMode):
    """Widens every float32 tensor that goes into an operation or comes out of one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ == "__get__":
            return _widen(func(*args))
        args, kwargs = _widen((args, kwargs or {}))
        return _widen(func(*args, **kwargs))


def _widen(tree: Any) -> Any:
    if isinstance(tree, torch.Size):
        return tree
    return tree_map_only(Tensor, lambda t: t.double() if t.dtype == torch.float32 else t, tree)


@contextmanager
def validating(on: bool) -> Iterator[None]:
    """With validation, one bad proposal would raise for all chains, and nothing could be traced."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(on and before)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)
