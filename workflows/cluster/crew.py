"""The crew as Ray actors."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
import torch

from ...actors.pace import Pace
from ...actors.peer import Peer, Pending
from ...actors.trainer import Budget
from ...envs import HeadraceError, InputError
from ..crew import Blueprint, local_device
from ..embedded import REAL_HOME, embedded_ray
from ..options import Options
from ..shipping import Parcel
from .capacity import Capacity
from .placement import Placement

DEFAULT_MAX_ACTORS = 8
PLACEMENT_SECONDS = 60
PLACEMENT_SECONDS_EACH = 5


class Host:
    """The one Ray actor class. It builds a role from the blueprint and passes calls on to it."""

    def __init__(self, name: str, threads: int) -> None:
        self._name = name
        if REAL_HOME in os.environ:
            os.environ["HOME"] = os.environ[REAL_HOME]
        torch.set_num_threads(threads)  # busy processes that share cores with several threads crawl

    def __repr__(self) -> str:
        return self._name

    def placed(self) -> None:
        """Returns once the cluster has found room for this actor."""

    def build(self, parcel: Parcel, role: str, *args: Any) -> None:
        self._role = getattr(parcel.open(), role)(*args)
        gc.freeze()  # or each full collection would walk all of PyTorch, and stall the pipeline

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._role, method)(*args)


@dataclass(frozen=True)
class RayPeer:
    handle: Any
    watched: list[Any] = field(default_factory=list)
    """Calls whose failure ends any wait for this peer."""

    def submit(self, method: str, *args: Any) -> Pending:
        return partial(_result, self.handle.call.remote(method, *args), self.watched)


class RayCrew:
    def __init__(self, parcel: Parcel, placement: Placement, cleanup: ExitStack) -> None:
        self._parcel, self._cleanup, self._placement = parcel, cleanup, placement
        self._hosts: list[tuple[Any, tuple[Any, ...]]] = []
        self._running: list[Any] = []
        self.device, cpus = placement.device, placement.actor["CPU"]
        resources = {
            "num_cpus": placement.learner["CPU"],
            "num_gpus": placement.learner.get("GPU", 0),
        }
        self.trainer: Peer = self._spawn("learner", ("trainer", self.device), **resources)
        self.actors: list[Peer] = [
            self._spawn(f"actor {i}", ("actor", i), num_cpus=cpus, num_gpus=placement.actor["GPU"])
            for i in range(placement.actors)
        ]
        self.store: Peer = self._spawn(
            "store", ("store",), num_cpus=0, max_concurrency=placement.actors + 4
        )

    def ready(self) -> None:
        placed = [host.placed.remote() for host, _ in self._hosts]
        seconds = PLACEMENT_SECONDS + PLACEMENT_SECONDS_EACH * len(placed)
        if waiting := ray.wait(placed, num_returns=len(placed), timeout=seconds)[1]:
            raise HeadraceError(
                f"After {seconds} s, Ray has found no room for {len(waiting)} of the run's "
                f"{len(placed)} actors ({self._placement}). Ask for fewer, or free the cluster."
            )
        parcel = ray.put(self._parcel)
        builds = [host.build.remote(parcel, *role) for host, role in self._hosts]
        for build in builds:
            _result(build, builds.copy())

    def start(self, pace: Pace, budget: Budget) -> None:
        store = RayPeer(self._hosts[-1][0])
        self._running += [host.call.remote("run", store) for host, _ in self._hosts[1:-1]]
        self.trainer.submit("start", store, pace, budget)()

    def _spawn(self, name: str, role: tuple[Any, ...], **resources: Any) -> RayPeer:
        # A record of every call would grow Ray's memory for as long as the run lasts.
        actor: Any = ray.remote(Host).options(enable_task_events=False, **resources)
        host = actor.remote(name, max(1, int(resources["num_cpus"])))
        self._cleanup.callback(ray.kill, host)
        self._hosts.append((host, role))
        return RayPeer(host, self._running)


@contextmanager
def ray_crew(blueprint: Blueprint, options: Options) -> Iterator[RayCrew]:
    """A crew on the caller's Ray, on the cluster at the address, or else on an embedded Ray."""
    parcel, needs = Parcel.of(blueprint), blueprint.roles.needs
    plan = partial(Placement.plan, options, needs)
    with ExitStack() as cleanup:
        if ray.is_initialized():
            if options.address not in (None, "auto", ray.get_runtime_context().gcs_address):
                raise InputError(f"Ray is already connected, but not to {options.address}.")
        elif address := options.address or os.environ.get("RAY_ADDRESS"):
            _connect(address)
            cleanup.callback(ray.shutdown)
        else:
            local_device(options.device, needs)  # refuse what cannot work before Ray starts
            plan(Capacity.embedded())
            cleanup.enter_context(embedded_ray())
        placement = plan(Capacity.of_cluster())
        yield RayCrew(parcel, placement, cleanup)


def _connect(address: str) -> None:
    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Could not join the Ray cluster at {address}: {error}") from None


def _result(call: Any, watched: list[Any]) -> Any:
    """Wait for a call, but raise as soon as a watched one fails.

    Nothing is watched after that, so that the run can still be saved.
    """
    try:
        while watched and (done := ray.wait(list({call, *watched}))[0][0]) != call:
            others, watched[:] = [other for other in watched if other != done], []
            ray.get(done)
            watched += others
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, HeadraceError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise HeadraceError(f"Ray lost one of the run's processes: {error}") from None
