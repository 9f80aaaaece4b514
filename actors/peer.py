"""How actor, store and learner call one another, in one process or across a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from ..envs import HeadraceError

Pending = Callable[[], Any]
"""Waits for a call's result. Call it once."""


class Lost(HeadraceError):
    """A role's process is gone."""

    def __init__(self, role: str, why: str) -> None:
        super().__init__(role, why)
        self.role, self.why = role, why

    def __str__(self) -> str:
        return f"Lost {self.role}: {self.why}"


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
