"""Traces a kernel together with the target and its gradient, and compiles them as one."""

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..envs.density import LinAlgError
from .path import Path, State
from .rewrites import OPTIONS, REWRITES, can_rewrite

Part = Tensor | State | Path


class Compiler:
    """Calls `function(*args)`, which takes paths, states and tensors, and returns a tuple of them.

    Every tensor must be `by_column`. If the target cannot be traced, or the machine has no C++
    compiler, this calls the function as it is, and `obstacle` says why.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.obstacle: str | None = None
        self._compiled: dict[Any, tuple[Callable[..., Any], Sequence[Part]]] = {}

    def __call__(self, function: Callable[..., Any], *args: Part) -> Any:
        if self.obstacle:
            return function(*args)
        flat = _flatten(args)
        key = (function, flat[0].dtype, *[tensor.shape for tensor in flat])
        if known := self._compiled.get(key):
            with suppress(LinAlgError):  # eagerly, only the rows that raise are lost
                return _unflatten(known[0](*flat), like=known[1])
        result = function(*args)  # before tracing, so that the target fills any caches of its own
        if not known and (compiled := self._compile(function, args)):
            self._compiled[key] = compiled, result
        return _unflatten([by_column(tensor) for tensor in _flatten(result)], like=result)

    def _compile(self, function: Callable[..., Any], args: Sequence[Part]) -> Any:
        def on_tensors(*tensors: Tensor) -> list[Tensor]:
            return [by_column(tensor) for tensor in _flatten(function(*_unflatten(tensors, args)))]

        began, logs = time.perf_counter(), logging.root.manager.disable
        logging.disable(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                from torch import _inductor
                from torch.fx.experimental.proxy_tensor import make_fx

                # Copies, lest one tensor given twice be taken for one input. Fake tensors have no
                # values, so a target that looks at them fails here instead of being misrecorded.
                examples: Any = [tensor.clone() for tensor in _flatten(args)]
                trace = partial(
                    make_fx, on_tensors, tracing_mode="fake", _allow_non_fake_inputs=True
                )
                if can_rewrite(graph := trace()(*examples)):
                    with suppress(RuntimeError):  # such as a view of what is now in another order
                        graph = trace(REWRITES)(*examples)
                compiled: Any = _inductor.compile(graph, examples, OPTIONS)
                compiled(*examples)
                return compiled
        except Exception as error:
            cause = error.__cause__ or error
            self.obstacle = f"{type(cause).__name__}: {cause}".partition("\n")[0][:200]
            return None
        finally:
            logging.disable(logs)
            self.seconds += time.perf_counter() - began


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
