"""The Ray actor that holds a role. It imports little, so it answers as soon as it has a place."""

import gc
import os
from collections.abc import Callable
from typing import Any

import ray

from ..embedded import return_home


class Host:
    def __init__(self, name: str, threads: int) -> None:
        self._name, self._threads = name, threads
        return_home()
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # it warns of hosts without a name

    def __repr__(self) -> str:
        return self._name

    def node(self) -> str:
        node: str = ray.get_runtime_context().get_node_id()
        return node

    def build(self, make: Callable[..., Any], *args: Any) -> None:
        import torch

        from ...envs import HeadraceError

        self._expected = HeadraceError
        torch.set_num_threads(self._threads)  # busy processes that share cores with more crawl
        self._role = make(*args)
        gc.freeze()  # or each full collection would walk all of PyTorch, and stall the pipeline

    def call(self, method: str | Callable[..., Any], *args: Any) -> Any:
        """One of the role's methods, or a function of the role.

        Our own errors are returned. Ray would print those that nobody is left to ask for.
        """
        try:
            if callable(method):
                return method(self._role, *args)
            return getattr(self._role, method)(*args)
        except self._expected as error:
            return error
