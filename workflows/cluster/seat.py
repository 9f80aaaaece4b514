"""A role's place in a run, and the Ray actor that fills it for now."""

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import ray

from ...actors.peer import Lost, Pending
from ...envs import HeadraceError
from .capacity import Resources, reserved
from .host import Host


def result(call: Any, role: str, timeout: float | None = None) -> Any:
    """Wait for a call to a role. Raises what the role raised, or `Lost`."""
    try:
        answer = ray.get(call, timeout=timeout)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, HeadraceError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise Lost(role, _cause(error)) from None
    if isinstance(answer, HeadraceError):
        raise answer
    return answer


@dataclass(frozen=True)
class RayPeer:
    """How one role calls another."""

    handle: Any
    role: str

    def submit(self, method: str, *args: Any) -> Pending:
        return partial(result, self.handle.call.remote(method, *args), self.role)


@dataclass(eq=False)
class Seat:
    kind: str
    index: int
    resources: Resources
    options: dict[str, Any] = field(default_factory=dict)
    """Any more that Ray is given."""
    handle: Any = None
    life: int = 0
    """How many have left this seat."""
    node: str | None = None
    """Known once the cluster has found room."""
    since: float = 0.0
    duty: Any = None
    """The long call in which it does its work."""
    _setup: deque[Any] = field(default_factory=deque)

    @property
    def role(self) -> str:
        return self.kind if self.kind == "store" else f"{self.kind} {self.index}"

    @property
    def built(self) -> bool:
        return self.handle is not None and not self._setup

    @property
    def awaited(self) -> Any:
        """The call whose end is news, if there is one."""
        return self._setup[0] if self._setup else self.duty

    def fill(self, run: str, dead_nodes: Collection[str], *recipe: Any) -> None:
        """Ask Ray for a process, and have it build the role."""
        others = reserved(self.resources)
        cpus, gpus = others.pop("CPU", 0), others.pop("GPU", 0)
        options = self.options.copy()
        if dead_nodes and "scheduling_strategy" not in options:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(dead_nodes)})"}
        self.handle = (
            _ray_class(self.kind)
            .options(
                name=f"{run}: {self.role}" + f", process {self.life + 1}" * bool(self.life),
                num_cpus=cpus,
                num_gpus=gpus,
                resources=others,
                memory=others.pop("memory", None),
                enable_task_events=False,  # their record would grow for as long as the run lasts
                **options,
            )
            .remote(self.role, max(1, int(cpus)))
        )
        self._setup += self.handle.node.remote(), self.handle.build.remote(*recipe)

    def call(self, method: Any, *args: Any) -> Any:
        return self.handle.call.remote(method, *args)

    def prepare(self, method: Any, *args: Any) -> None:
        """A call that must end before the role counts as built."""
        self._setup.append(self.call(method, *args))

    def take_news(self) -> None:
        """Note that the awaited call has ended, and raise what it raised."""
        call, in_setup = self.awaited, bool(self._setup)
        if in_setup:
            self._setup.popleft()
        else:
            self.duty = None
        answer = result(call, self.role)
        if not self.node:
            self.node, self.since = answer, time.monotonic()

    def vacate(self) -> None:
        if self.handle is not None:
            self.life += 1
            if ray.is_initialized():  # or this call would start a Ray, and an unconfined one
                ray.kill(self.handle)
        self.handle = self.node = self.duty = None
        self._setup.clear()


@cache
def _ray_class(kind: str) -> Any:
    """Ray's dashboard and `ps` show the class's name."""
    return ray.remote(type(kind.title(), (Host,), {}))


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.ActorUnavailableError | ray.exceptions.GetTimeoutError):
        return "its process or node stopped answering."
    lines = [line for line in str(error).splitlines() if line.strip() and line[0] != "\t"]
    text = " ".join(lines)
    if "Worker unexpectedly exits with a connection error" in text:
        return "its process ended abruptly: it crashed, ran out of memory or was killed."
    return text[:1500]
