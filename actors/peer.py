"""How actor, store and learner call one another, in one process or across a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

Pending = Callable[[], Any]
"""Waits for a call's result. Call it once."""


class Peer(Protocol):
    """An object somewhere."""

    def submit(self, method: str, *args: Any) -> Pending:
        """Call one of its methods without waiting."""


@dataclass(frozen=True)
class LocalPeer:
    """An object in this process. A call runs when its result is asked for."""

    target: Any

    def submit(self, method: str, *args: Any) -> Pending:
        return partial(getattr(self.target, method), *args)
