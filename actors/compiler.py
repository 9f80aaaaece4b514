"""Traces a kernel together with the target and its gradient, and compiles them as one."""

import logging
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from .path import Path, State


class Compiler:
    """Calls `function(path, *args)`, where that returns a state and further tensors.

    Every matrix must be `by_column`. If the target cannot be traced, or the machine has no C++
    compiler, this calls the function as it is, and `obstacle` says why.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.obstacle: str | None = None
        self._compiled: dict[Any, Callable[..., Any]] = {}

    def __call__(self, function: Callable[..., Any], path: Path, *args: Tensor | State) -> Any:
        if self.obstacle:
            return function(path, *args)
        flat = [part for part in path[1:] if part is not None]
        for arg in args:
            flat += arg if isinstance(arg, State) else (arg,)
        key = (function, flat[-1].dtype, *[part.shape for part in flat])
        if (compiled := self._compiled.get(key)) is None:
            result = function(path, *args)  # first, so that the target fills any caches of its own
            self._compile(key, function, path, args, flat)
            return _all_by_column(result)
        with suppress(torch.linalg.LinAlgError):  # eagerly, the target skips the rows that raise
            z, log_p, grad, *rest = compiled(*flat)
            return State(z, log_p, grad), *rest
        return _all_by_column(function(path, *args))

    def _compile(
        self, key: Any, function: Callable[..., Any], path: Path, args: Any, flat: list[Tensor]
    ) -> None:
        def on_tensors(*tensors: Tensor) -> list[Tensor]:
            take = iter(tensors).__next__
            traced = Path(path.density, *(part if part is None else take() for part in path[1:]))
            given = [
                State(take(), take(), take()) if isinstance(a, State) else take() for a in args
            ]
            state, *rest = _all_by_column(function(traced, *given))
            return [*state, *rest]

        began, logs = time.perf_counter(), logging.root.manager.disable
        logging.disable(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                from torch import _inductor
                from torch.fx.experimental.proxy_tensor import make_fx

                # Copies, lest one tensor given twice be taken for one input. Fake tensors have no
                # values, so a target that looks at them fails here instead of being misrecorded.
                examples = [tensor.clone() for tensor in flat]
                trace = make_fx(on_tensors, tracing_mode="fake", _allow_non_fake_inputs=True)
                graph = trace(*examples)
                compiled = _inductor.compile(graph, examples, {"compile_threads": 1})  # type: ignore[arg-type]
                compiled(*examples)
                self._compiled[key] = compiled
        except Exception as error:
            cause = error.__cause__ or error
            self.obstacle = f"{type(cause).__name__}: {cause}".partition("\n")[0][:200]
        finally:
            logging.disable(logs)
            self.seconds += time.perf_counter() - began


def by_column(tensor: Tensor) -> Tensor:
    """With the chains adjacent in memory, loops vectorise however few the coordinates are."""
    return tensor.T.contiguous().T if tensor.ndim == 2 else tensor


def _all_by_column(result: tuple[Any, ...]) -> tuple[Any, ...]:
    state, *rest = result
    return State(*map(by_column, state)), *map(by_column, rest)
