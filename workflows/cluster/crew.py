"""The crew as Ray actors: gathering it, starting it, and starting it again after a loss."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...actors.orders import FIRST_ORDER_SECONDS, Badge
from ...actors.pace import Pace
from ...actors.peer import Lost, Peer, Pending
from ...actors.trainer import Budget, Progress
from ...envs import HeadraceError
from ..crew import Blueprint, local_device
from ..options import Options
from ..shipping import Parcel
from . import rendezvous
from .capacity import Capacity
from .connection import connected, would_embed
from .exporter import Exporter
from .lookout import Lookout
from .placement import Placement
from .roster import Roster
from .seat import Seat

STRAGGLER_SECONDS, LOADING_SECONDS = 2.0, 120.0
"""A run starts without the actors that lack a place, or are still loading, after this much more."""
STANDOFF_SECONDS, YIELD_SECONDS = 6.0, 2.0
"""Two runs that each hold half of what they need would wait for ever, so they let go in turn."""
LAST_ANSWER_SECONDS = 20.0
"""For the last save of a run that has failed."""
CROWDED_CPUS = 0.125


@dataclass(frozen=True)
class Attended:
    """How the driver calls a role."""

    submit: Callable[..., Pending]


class RayCrew:
    def __init__(self, roster: Roster, blueprint: Blueprint, options: Options) -> None:
        plan, needs = roster.placement, blueprint.roles.needs
        self._roster, self._options = roster, options
        self._lookout = Lookout(roster, options, needs.sample_seconds)
        self.losses = self._lookout.losses
        self.device = plan.actor_device if needs.light_learner else plan.device
        self.exporter = Exporter(blueprint.name)
        self.trainer: Peer = Attended(partial(self._lookout.submit, roster.learners[0]))
        self.store: Peer = Attended(partial(self._lookout.submit, roster.store))
        self._began = time.monotonic()
        self._started: dict[Seat, int] = {}
        """The life in which each seat was last given its saved state."""
        self._teamed = -1
        """The first learner's life in which the team was formed."""
        self._gathered = False
        roster.fill(roster.seats)

    @property
    def size(self) -> int:
        return len(self._roster.actors)

    @property
    def actors(self) -> list[Peer]:
        self.ready()
        return [Attended(partial(self._ask, seat)) for seat in self._roster.actors if seat.built]

    def prepare_actors(self, call: Callable[[int], tuple[Any, ...]]) -> None:
        self._roster.prepare("actor", call)

    def prepare_learners(self, *call: Any) -> None:
        self._roster.prepare("learner", lambda _: call)

    def ready(self, on_wait: Callable[[], None] = lambda: None) -> None:
        roster, patience = self._roster, self._options.wait_seconds
        core = [*roster.learners, roster.store] if self._lookout.phase != "finished" else []
        began, standoff, told = time.monotonic(), STANDOFF_SECONDS * random.uniform(1, 2), False
        while not (all(seat.built for seat in core) and roster.has_actor()):
            if roster.placed:
                began = time.monotonic()
            elif (waited := time.monotonic() - began) > patience:
                raise HeadraceError(
                    f"After wait_seconds={patience:g}, Ray has found no room for "
                    f"{roster.placement}. It has {Capacity.of_cluster()}, in use or on their way."
                )
            elif waited > standoff:
                if not told:
                    self._options.say(f"Waiting for the cluster to place {roster.placement}.")
                told, standoff = True, waited * random.uniform(1.5, 2)
                self._let_go()
            on_wait()
            roster.fill(core)
            with suppress(Lost):  # its seat is vacant again, and nothing has begun that would end
                self._lookout.tend()
                self._lookout.limit_building()
        if not self._gathered:
            self._await_stragglers()
            self.ready(on_wait)

    def start(
        self, pace: Pace, budget: Budget, saved: dict[str, Any], on_wait: Callable[[], None]
    ) -> Progress:
        roster, self._lookout.phase = self._roster, "setting up"
        self.ready(on_wait)
        lead, store = roster.learners[0], roster.store
        if self._teamed != lead.life and len(roster.learners) > 1:
            self._form_team()
        for seat, key in ((lead, "trainer"), (store, "store")):
            if self._started.get(seat) != seat.life and key in saved:
                self._lookout.submit(seat, "restore", saved[key])()
            self._started[seat] = seat.life
        self.trainer.submit("halt")()
        self.store.submit("open", pace)()
        self._lookout.ask_store(
            "expect", [Badge(s.index, s.life) for s in roster.actors if s.built]
        )
        progress: Progress = self.trainer.submit(
            "start", self._lookout.store_peer(), pace, budget
        )()
        self._lookout.phase = "training"
        self._lookout.call_roll()
        self._lookout.set_to_work()
        return progress

    def close(self) -> None:
        self._lookout.phase = "closing"
        self.store.submit("close")()

    def finish(self, on_wait: Callable[[], None]) -> None:
        roster, deadline = self._roster, time.monotonic() + FIRST_ORDER_SECONDS
        while (busy := [s for s in roster.actors if s.duty]) and time.monotonic() < deadline:
            on_wait()
            self._lookout.tend()
        roster.vacate([*busy, *roster.learners, roster.store])
        self._lookout.phase, roster.learners = "finished", []

    def give_up(self) -> None:
        self._lookout.phase, self._lookout.patience = "failed", LAST_ANSWER_SECONDS
        self._roster.vacate([*self._roster.actors, *self._roster.learners[1:]])
        self._roster.vacate([s for s in self._roster.seats if self._started.get(s) != s.life])

    def export(self, latest: dict[str, Any]) -> None:
        self.exporter(latest)

    def _ask(self, seat: Seat, *call: Any) -> Pending:
        """If the actor is lost, another answers. It may take as long as the run has so far."""
        patience = max(
            self._options.hang_seconds or FIRST_ORDER_SECONDS, time.monotonic() - self._began
        )
        if not seat.built:
            return self.actors[0].submit(*call)
        life, sent = seat.life, seat.call(*call)

        def answer() -> Any:
            while True:
                try:
                    return self._lookout.wait(seat, life, sent, patience)
                except Lost:
                    if seat.life != life:
                        return self.actors[0].submit(*call)()

        return answer

    def _await_stragglers(self) -> None:
        """At first, so that the clock does not run on a part of the crew."""
        actors, began = self._roster.actors, time.monotonic()
        busy_at, deadline = began, began + max(LOADING_SECONDS, began - self._began)
        while late := [seat for seat in actors if not seat.built]:
            now = time.monotonic()
            busy_at = now if any(seat.node for seat in late) else busy_at
            if now > min(busy_at + STRAGGLER_SECONDS, deadline):
                break
            with suppress(Lost):
                self._lookout.tend()
        self._gathered = True

    def _let_go(self) -> None:
        """Of whatever has no state to lose, unless it is only nodes that are lacking."""
        roster = self._roster
        idle = [*roster.actors, *(() if self._started else roster.learners)]
        if roster.fits() and any(seat.node for seat in idle):
            roster.vacate(idle)
            time.sleep(YIELD_SECONDS)  # Ray does not serve requests in the order that they came

    def _form_team(self) -> None:
        lead, *others = learners = self._roster.learners
        meeting = self._lookout.submit(lead, rendezvous.listen)()
        for seat in learners:
            seat.prepare(rendezvous.join, meeting, seat.index, len(learners), self.device)
        for seat in others:
            seat.duty = seat.call(rendezvous.follow)
        self._teamed = lead.life


@contextmanager
def ray_crew(blueprint: Blueprint, options: Options) -> Iterator[RayCrew]:
    parcel, needs = Parcel.of(blueprint), blueprint.roles.needs
    if would_embed(options.address):  # refuse what cannot work before Ray starts
        local_device(options.device, needs)
        Placement.plan(options, needs, Capacity.embedded())
    with connected(options.address):
        placement = Placement.plan(options, needs, Capacity.of_cluster())
        if placement.actors and 0 < (share := placement.actor["CPU"]) <= CROWDED_CPUS:
            options.say(f"Each actor has only {share:g} of a CPU, so they will be slow to start.")
        roster = Roster(blueprint, parcel, placement)
        try:
            crew = RayCrew(roster, blueprint, options)
            with crew.exporter:
                yield crew
        finally:
            roster.vacate(roster.seats)
