"""Traces a function of tensors, with any gradients that it takes, and compiles it as one graph."""

import logging
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

OnTensors = Callable[..., list[Tensor]]

OPTIONS = {
    "compile_threads": 1,
    "size_asserts": False,
    "cpp.enable_floating_point_contract_flag": "fast",
}


class Inductor:
    """If a function cannot be traced, or the machine has no C++ compiler, `obstacle` says why."""

    def __init__(
        self,
        learning: nn.Module | None = None,
        rewrites: Mapping[Any, Callable[..., Any]] | None = None,
        native: bool = False,
    ) -> None:
        """The weights of `learning` may change in place later. Other tensors become constants.

        With `native`, C++ also makes the calls between loops: faster, but errors lose their types.
        """
        self._options = OPTIONS | {"cpp_wrapper": native}
        self.seconds = 0.0
        self.obstacle: str | None = None
        self._learning, self._rewrites = learning or nn.Module(), rewrites

    def compile(self, function: OnTensors, examples: Sequence[Tensor]) -> OnTensors | None:
        """For tensors with the shapes and strides of these."""
        began, logs = time.perf_counter(), logging.root.manager.disable
        logging.disable(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                return self._compile(function, examples)
        except Exception as error:
            cause = error.__cause__ or error
            self.obstacle = f"{type(cause).__name__}: {cause}".partition("\n")[0][:200]
            return None
        finally:
            logging.disable(logs)
            self.seconds += time.perf_counter() - began

    def _compile(self, function: OnTensors, examples: Sequence[Tensor]) -> OnTensors:
        from torch import _inductor
        from torch.fx.experimental.proxy_tensor import make_fx

        caller = _Caller(self._learning, function)
        own = dict([*caller.named_parameters(), *caller.named_buffers()])

        def with_weights(*tensors: Tensor) -> Any:
            weights = {
                name: given.detach().requires_grad_(own[name].requires_grad)
                for name, given in zip(own, tensors, strict=False)
            }
            return torch.func.functional_call(caller, weights, tensors[len(own) :])

        # Copies, lest one tensor given twice be taken for one input. Fake tensors have no values,
        # so a function that looks at them fails here instead of being misrecorded.
        live = [tensor.detach() for tensor in own.values()]
        inputs: Any = [tensor.clone() for tensor in (*live, *examples)]
        trace = partial(make_fx, with_weights, tracing_mode="fake", _allow_non_fake_inputs=True)
        graph = trace()(*inputs)
        if self._rewrites and _can_rewrite(graph):
            with suppress(RuntimeError):  # such as a view of what is now in another order
                graph = trace(self._rewrites)(*inputs)
        compiled: Any = _inductor.compile(graph, inputs, self._options)
        compiled(*inputs)
        return partial(compiled, *live)


class _Caller(nn.Module):
    """Lets `functional_call` swap a module's weights while any function runs."""

    def __init__(self, module: nn.Module, function: OnTensors) -> None:
        super().__init__()
        self.module, self.forward = module, function


def _can_rewrite(graph: torch.fx.GraphModule) -> bool:
    """Rewrites change which values share memory, which a write in place would notice."""
    schemas = (getattr(node.target, "_schema", None) for node in graph.graph.nodes)
    return not any(schema and schema.is_mutable for schema in schemas)
