"""Traces a kernel together with the target and its gradient, and compiles them as one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from ..envs.density import LinAlgError
from ..models.compiling import Inductor
from ..models.rewrites import REWRITES
from .path import Path, State

Part = Tensor | State | Path


class Compiler(Inductor):
    """Calls `function(*args)`, which takes paths, states and tensors, and returns a tuple of them.

    Every tensor must be `by_column`. After an obstacle, it calls the function as it is.
    """

    def __init__(self, learning: nn.Module | None = None) -> None:
        super().__init__(learning, REWRITES, native=learning is not None)
        self._compiled: dict[Any, tuple[Callable[..., Any], Sequence[Part]]] = {}

    def __call__(self, function: Callable[..., Any], *args: Part) -> Any:
        if self.obstacle:
            return function(*args)
        flat = _flatten(args)
        wants = isinstance(args[0], Path) and args[0].density.gradient
        key = (function, wants, flat[0].dtype, *[tensor.shape for tensor in flat])
        if known := self._compiled.get(key):
            with suppress(LinAlgError):  # eagerly, only the rows that raise are lost
                return _unflatten(known[0](*flat), like=known[1])
        result = function(*args)  # before tracing, so that the target fills any caches of its own

        def on_tensors(*tensors: Tensor) -> list[Tensor]:
            return [by_column(tensor) for tensor in _flatten(function(*_unflatten(tensors, args)))]

        if not known and (compiled := self.compile(on_tensors, flat)):
            self._compiled[key] = compiled, result
        return _unflatten([by_column(tensor) for tensor in _flatten(result)], like=result)


def by_column(tensor: Tensor) -> Tensor:
    """With the chains adjacent in memory, loops vectorise however few the coordinates are."""
    return tensor.T.contiguous().T if tensor.ndim == 2 else tensor.contiguous()


def _flatten(parts: Sequence[Part]) -> list[Tensor]:
    """PyTorch's own pytrees would take longer than a compiled step."""
    flat: list[Tensor] = []
    for part in parts:
        if isinstance(part, Path):
            flat += [tensor for tensor in part[1:] if tensor is not None]
        else:
            flat += part if isinstance(part, State) else (part,)
    return flat


def _unflatten(flat: Sequence[Tensor], like: Sequence[Part]) -> list[Part]:
    take, parts = iter(flat).__next__, list[Part]()
    for part in like:
        if isinstance(part, Path):
            parts.append(Path(part.density, *(old if old is None else take() for old in part[1:])))
        else:
            parts.append(State(take(), take(), take()) if isinstance(part, State) else take())
    return parts
