"""The crew as Ray actors. While the driver waits for anything, it looks after them all."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray

from ...actors.orders import FIRST_ORDER_SECONDS, Badge
from ...actors.pace import Pace
from ...actors.peer import Lost, Peer, Pending
from ...actors.trainer import Budget, Progress
from ...envs import HeadraceError
from ...learners.team import BrokenTeam
from ..crew import Blueprint, local_device
from ..losses import Losses
from ..options import Options
from ..shipping import Parcel
from . import rendezvous
from .capacity import Capacity
from .connection import connected, would_embed
from .exporter import Exporter
from .placement import Placement
from .roster import Roster
from .seat import RayPeer, Seat, result

TICK_SECONDS, ROUND_SECONDS = 0.25, 2.0
"""The longest that the driver sleeps; and how often it looks for hung actors and for free room."""
STRAGGLER_SECONDS, LOADING_SECONDS = 2.0, 120.0
"""A run starts without the actors that lack a place, or are still loading, after this much more."""
STANDOFF_SECONDS, YIELD_SECONDS = 6.0, 2.0
"""Two runs that each hold half of what they need would wait for ever, so they let go in turn."""
CROWDED_CPUS = 0.125
ANSWER_SECONDS, LAST_ANSWER_SECONDS = 3600.0, 20.0
"""For a learner or the store; and for the last save of a run that has failed."""


@dataclass(frozen=True)
class Attended:
    """How the driver calls a role."""

    submit: Callable[..., Pending]


class RayCrew:
    """An actor that is lost is replaced unseen. Any graver loss raises `Lost`; `start` mends it."""

    def __init__(self, roster: Roster, blueprint: Blueprint, options: Options) -> None:
        self._roster, self._options, self._needs = roster, options, blueprint.roles.needs
        plan, self.losses = roster.placement, Losses(options.max_restarts)
        self.device = plan.actor_device if self._needs.light_learner else plan.device
        self.exporter = Exporter(blueprint.name)
        self.trainer: Peer = Attended(partial(self._submit, roster.learners[0]))
        self.store: Peer = Attended(partial(self._submit, roster.store))
        self._began = self._next_round = time.monotonic()
        self._started: dict[Seat, int] = {}
        """The life in which each seat was last given its saved state."""
        self._teamed, self._gathered = -1, False
        self._phase, self._patience = "setting up", ANSWER_SECONDS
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
        core = [*roster.learners, roster.store] if self._phase != "finished" else []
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
                self._tend()
                self._limit_building()
        if not self._gathered:
            self._await_stragglers()
            self.ready(on_wait)

    def start(
        self, pace: Pace, budget: Budget, saved: dict[str, Any], on_wait: Callable[[], None]
    ) -> Progress:
        roster, self._phase = self._roster, "setting up"
        self.ready(on_wait)
        lead, store = roster.learners[0], roster.store
        if self._teamed != lead.life and len(roster.learners) > 1:
            self._form_team()
        for seat, key in ((lead, "trainer"), (store, "store")):
            if self._started.get(seat) != seat.life and key in saved:
                self._submit(seat, "restore", saved[key])()
            self._started[seat] = seat.life
        self.trainer.submit("halt")()
        self.store.submit("open", pace)()
        self._ask_store("expect", [Badge(s.index, s.life) for s in roster.actors if s.built])
        progress: Progress = self.trainer.submit("start", self._store_peer(), pace, budget)()
        self._phase = "training"
        self._call_roll()
        self._set_to_work()
        return progress

    def close(self) -> None:
        self._phase = "closing"
        self.store.submit("close")()

    def finish(self, on_wait: Callable[[], None]) -> None:
        roster, deadline = self._roster, time.monotonic() + FIRST_ORDER_SECONDS
        while (busy := [s for s in roster.actors if s.duty]) and time.monotonic() < deadline:
            on_wait()
            self._tend()
        roster.vacate([*busy, *roster.learners, roster.store])
        self._phase, roster.learners = "finished", []

    def give_up(self) -> None:
        self._phase, self._patience = "failed", LAST_ANSWER_SECONDS
        self._roster.vacate([*self._roster.actors, *self._roster.learners[1:]])
        self._roster.vacate([s for s in self._roster.seats if self._started.get(s) != s.life])

    def export(self, latest: dict[str, Any]) -> None:
        self.exporter(latest)

    def _submit(self, seat: Seat, method: Any, *args: Any) -> Pending:
        if seat.handle is None:
            raise Lost(seat.role, "it has not been replaced.")
        return partial(self._wait, seat, seat.life, seat.call(method, *args), self._patience)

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
                    return self._wait(seat, life, sent, patience)
                except Lost:
                    if seat.life != life:
                        return self.actors[0].submit(*call)()

        return answer

    def _wait(self, seat: Seat, life: int, call: Any, patience: float) -> Any:
        deadline = time.monotonic() + patience
        while seat.life == life and not self._tend(call) and time.monotonic() < deadline:
            pass
        if seat.life != life:
            raise Lost(seat.role, "it has been replaced.")
        with self._watching(seat):
            if not ray.wait([call], timeout=0)[0]:
                raise Lost(seat.role, f"it had not answered after {patience:.0f} s.")
            return result(call, seat.role)

    def _tend(self, call: Any = None) -> bool:
        """Wait a moment for news of any seat, and act on it. Returns whether the call has ended."""
        roster = self._roster
        if self._phase != "failed" and roster.learners_placed:
            roster.fill(roster.actors)
        if self._phase in ("training", "closing") and time.monotonic() > self._next_round:
            self._next_round = time.monotonic() + ROUND_SECONDS
            self._make_round()
        if self._phase == "training":
            self._set_to_work()
        seats = {seat.awaited: seat for seat in roster.seats if seat.awaited is not None}
        if not (calls := [*seats, *[call] * (call is not None)]):
            time.sleep(TICK_SECONDS)
        for done in ray.wait(calls, timeout=TICK_SECONDS)[0]:
            if done == call:
                return True
            try:
                with self._watching(seats[done]):
                    seats[done].take_news()
            except Lost as lost:
                others_work = self._phase != "training" or any(s.duty for s in roster.actors)
                if not (lost.role.startswith("actor") and others_work):
                    raise
        return False

    def _make_round(self) -> None:
        roster = self._roster
        hung = self._ask_store("overdue", self._options.hang_seconds, self._needs.sample_seconds)
        for (index, life), seconds in hung.items():
            if (seat := roster.actors[index]).life == life:
                with self._watching(seat):
                    raise Lost(
                        seat.role,
                        f"it hung for {seconds:.0f} s on one block, in its reward or target. If a "
                        "block may take that long, raise hang_seconds.",
                    )
        if self._phase == "training":
            roster.grow()
        if not (lead := roster.learners[0]).duty:  # or a wait for what it left on a dead node lasts
            lead.duty = lead.handle.node.remote()

    def _set_to_work(self) -> None:
        for seat in self._roster.actors:
            if seat.built and not seat.duty:
                seat.duty = seat.call("run", self._store_peer())

    @contextmanager
    def _watching(self, seat: Seat) -> Iterator[None]:
        """Deals with a loss that a call to this seat reveals, and raises it again."""
        try:
            try:
                yield
            except BrokenTeam as error:
                raise Lost(seat.role, f"the learners' connection broke: {error}") from None
        except Lost as lost:
            if self._phase != "failed":
                self._lose(self._roster.store if lost.role == "store" else seat, lost)
            raise

    def _lose(self, seat: Seat, lost: Lost) -> None:
        roster = self._roster
        gone = roster.learners if seat.kind == "learner" else [seat]
        roster.note_dead_nodes(gone)
        roster.vacate(gone)
        if seat.kind != "actor" and self._phase != "finished":
            self._phase = "setting up"
        if seat.kind == "store":  # they will each find it gone, which is no news
            for actor in roster.actors:
                actor.duty = None
        if len(gone) > 1:
            lost = Lost("the learners", lost.why)
        self.losses.add(lost)
        self._options.say(f"{lost} Starting a replacement.")
        if seat.kind == "learner":
            roster.make_way()
        elif seat.kind == "actor" and self._phase in ("training", "closing"):
            self._call_roll()

    def _call_roll(self) -> None:
        self._ask_store("roll_call", [seat.life for seat in self._roster.actors])

    def _ask_store(self, *call: Any) -> Any:
        """Without looking after anyone meanwhile."""
        with self._watching(store := self._roster.store):
            return result(store.call(*call), store.role, ANSWER_SECONDS)

    def _limit_building(self) -> None:
        for seat in self._roster.seats:
            if seat.node and not seat.built and time.monotonic() - seat.since > ANSWER_SECONDS:
                with self._watching(seat):
                    raise Lost(seat.role, "it took over an hour to load its reward or model.")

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
                self._tend()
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
        meeting = self._submit(lead, rendezvous.listen)()
        for seat in learners:
            seat.prepare(rendezvous.join, meeting, seat.index, len(learners), self.device)
        for seat in others:
            seat.duty = seat.call(rendezvous.follow)
        self._teamed = lead.life

    def _store_peer(self) -> RayPeer:
        return RayPeer(self._roster.store.handle, "store")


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
