"""The actors, store and learner of one run, and the version of them that needs no Ray."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from ..actors.actor import Actor
from ..actors.orders import Badge
from ..actors.pace import Pace
from ..actors.peer import LocalPeer, Peer
from ..actors.store import Store
from ..actors.trainer import Budget, Progress, Trainer
from ..envs import InputError
from .losses import Losses
from .options import MAX_ACTORS, Options
from .workflow import Needs, Roles


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a role, wherever it runs."""

    name: str
    roles: Roles
    seed: int
    first_step: int

    def stream(self, *role: int) -> np.random.SeedSequence:
        """Each role has its own random stream, and a new one after each resume."""
        return np.random.SeedSequence(self.seed, spawn_key=(self.first_step, *role))

    def actor(self, badge: Badge, device: str) -> Actor:
        seed = self.stream(0, badge.number + badge.life * MAX_ACTORS)
        return Actor(self.roles.sampler(seed, usable(device)), badge)

    def trainer(self, device: str) -> Trainer:
        return Trainer(self.roles.learner(self.seed, usable(device)))


class Crew(Protocol):
    store: Peer
    trainer: Peer
    device: str
    losses: Losses

    @property
    def size(self) -> int:
        """The actors that it has or awaits; 0 in one process."""

    @property
    def actors(self) -> list[Peer]:
        """Those that can answer now."""

    def prepare_actors(self, call: Callable[[int], tuple[Any, ...]]) -> None:
        """Each sampler, and any later one, gets the call that this gives for its number."""

    def prepare_learners(self, *call: Any) -> None:
        """The learner, and any later one, gets this call."""

    def ready(self) -> None:
        """Wait until the run can work."""

    def start(
        self, pace: Pace, budget: Budget, saved: dict[str, Any], on_wait: Callable[[], None]
    ) -> Progress:
        """Set everyone to work, newcomers from the checkpoint `saved`. Repeat it after `Lost`."""

    def close(self) -> None:
        """Order no more samples."""

    def finish(self, on_wait: Callable[[], None]) -> None:
        """Keep only the actors, for the final evaluation."""

    def give_up(self) -> None:
        """Keep only what a last checkpoint needs."""

    def export(self, latest: dict[str, Any]) -> None:
        """Offer the metrics to the cluster's monitoring."""


class LocalCrew:
    """One process. The actor works whenever the learner finds the store empty."""

    size = 0

    def __init__(self, blueprint: Blueprint, device: str) -> None:
        self.device, self.losses = device, Losses(allowed=0)
        lone = blueprint.roles.needs.lone_learner
        self._actors = [] if lone else [blueprint.actor(Badge(0), device)]
        self.actors: list[Peer] = [*map(LocalPeer, self._actors)]
        self.store: Peer = LocalPeer(Store(blueprint.stream(1)))
        self.trainer: Peer = LocalPeer(blueprint.trainer(device))

    def prepare_actors(self, call: Callable[[int], tuple[Any, ...]]) -> None:
        self._actors[0].ask(*call(0))

    def prepare_learners(self, *call: Any) -> None:
        self.trainer.submit("ask", *call)()

    def start(
        self, pace: Pace, budget: Budget, saved: dict[str, Any], on_wait: Callable[[], None]
    ) -> Progress:
        if saved:
            self.store.submit("restore", saved["store"])()
            self.trainer.submit("restore", saved["trainer"])()
        self.store.submit("open", pace)()
        progress: Progress = self.trainer.submit("start", self.store, pace, budget, self._work)()
        return progress

    def _nothing(self, *given: Any, **named: Any) -> None:
        pass

    ready = close = finish = give_up = export = _nothing

    def _work(self) -> None:
        for actor in self._actors:
            actor.work(self.store)


@contextmanager
def assemble(blueprint: Blueprint, options: Options) -> Iterator[Crew]:
    """The crew that the options ask for. Nothing of it outlives the block."""
    if options.actors != 0:
        from .cluster.crew import ray_crew

        with ray_crew(blueprint, options) as crew:
            yield crew
        return
    if options.address or options.learners > 1:
        raise InputError("actors=0 runs without Ray, so it takes no address and has one learner.")
    with torch.random.fork_rng(devices=[]):  # for dropout and the like
        torch.default_generator.manual_seed(int(blueprint.stream(2).generate_state(1)[0]))
        yield LocalCrew(blueprint, local_device(options.device, blueprint.roles.needs))


def local_device(asked: str, needs: Needs) -> str:
    """The learner's device, on the machine that this runs on."""
    if asked == "auto":
        return "cuda" if torch.cuda.is_available() and not needs.light_learner else "cpu"
    return usable(asked)


def usable(device: str) -> str:
    try:
        torch.zeros(1, device=device)
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            f"device={device} cannot be used on {platform.node()}: {error!s:.200}"
        ) from None
    return device
