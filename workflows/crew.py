"""The actors, store and learner of one run, and the version of them that needs no Ray."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from ..actors.actor import Actor
from ..actors.pace import Pace
from ..actors.peer import LocalPeer, Peer
from ..actors.store import Store
from ..actors.trainer import Budget, Trainer
from ..envs import InputError
from .options import Options
from .workflow import Needs, Roles


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a role, wherever it runs."""

    roles: Roles
    seed: int
    first_step: int

    def stream(self, *role: int) -> np.random.SeedSequence:
        """Each role has its own random stream, and a new one after each resume."""
        return np.random.SeedSequence(self.seed, spawn_key=(self.first_step, *role))

    def actor(self, index: int, device: str = "cpu") -> Actor:
        return Actor(self.roles.sampler(self.stream(0, index), device))

    def store(self) -> Store:
        return Store(self.stream(1))

    def trainer(self, device: str) -> Trainer:
        return Trainer(self.roles.learner(self.seed, device))


class Crew(Protocol):
    actors: list[Peer]
    store: Peer
    trainer: Peer
    device: str

    def ready(self) -> None:
        """Wait until every role is built."""

    def start(self, pace: Pace, budget: Budget) -> None:
        """Set the actors working, and start the learner's clock."""


class LocalCrew:
    """One process. The actor works whenever the learner finds the store empty."""

    def __init__(self, blueprint: Blueprint, device: str) -> None:
        self.device = device
        self._actors = [] if blueprint.roles.needs.lone_learner else [blueprint.actor(0, device)]
        self.actors: list[Peer] = [*map(LocalPeer, self._actors)]
        self.store: Peer = LocalPeer(blueprint.store())
        self.trainer: Peer = LocalPeer(blueprint.trainer(device))

    def ready(self) -> None:
        pass

    def start(self, pace: Pace, budget: Budget) -> None:
        self.trainer.submit("start", self.store, pace, budget, self._work)()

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
    if options.address:
        raise InputError("actors=0 runs without Ray, so it cannot use an address.")
    with torch.random.fork_rng(devices=[]):  # for dropout and the like
        torch.default_generator.manual_seed(int(blueprint.stream(2).generate_state(1)[0]))
        yield LocalCrew(blueprint, local_device(options.device, blueprint.roles.needs))


def local_device(asked: str, needs: Needs) -> str:
    """The learner's device, on the machine that this runs on."""
    if asked == "auto":
        return "cuda" if torch.cuda.is_available() and not needs.light_learner else "cpu"
    try:
        torch.zeros(1, device=asked)
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"device={asked} cannot be used here: {error!s:.200}") from None
    return asked
