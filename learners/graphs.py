"""CUDA graphs. Launching a small network's kernels one by one takes longer than running them."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

MAX_GRAPHS = 64
"""Calls of any further kinds run unrecorded."""

Result = TypeVar("Result")


class Graphs(Generic[Result]):
    """Records the kernels of each kind of call once, and replays them with a single launch.

    A replay runs no Python. So the function must not wait for the GPU, must change any state in
    place, and must do the same for equal shapes and keys. A result lasts until the next call.
    """

    def __init__(self) -> None:
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Result]] = {}
        self._pool: Any = None

    def call(
        self, function: Callable[[Sequence[Tensor]], Result], tensors: list[Tensor], key: Hashable
    ) -> Result:
        """`function(tensors)`. Off a GPU, it is simply called."""
        kind = (key, *(tensor.shape for tensor in tensors))
        if kind in self._recorded:
            graph, inputs, result = self._recorded[kind]
            torch._foreach_copy_(inputs, tensors)
            graph.replay()
            return result
        first = function(tensors)  # also sets up the libraries, which cannot be done on record
        if tensors[0].is_cuda and len(self._recorded) < MAX_GRAPHS:
            inputs = [tensor.clone() for tensor in tensors]
            with self._recording(tensors[0].device) as graph:
                self._recorded[kind] = graph, inputs, function(inputs)
        return first

    @contextmanager
    def _recording(self, device: torch.device) -> Iterator[torch.cuda.CUDAGraph]:
        if self._pool is None:
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # to collect an older graph now would spoil this one
        try:
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                yield graph
        finally:
            if collecting:
                gc.enable()
