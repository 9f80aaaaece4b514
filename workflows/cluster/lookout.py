"""Whenever the driver waits, it looks after the whole crew, and replaces those that are lost."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import ray

from ...actors.peer import Lost, Pending
from ...learners.team import BrokenTeam
from ..losses import Losses
from ..options import Options
from .roster import Roster
from .seat import RayPeer, Seat, result

TICK_SECONDS, ROUND_SECONDS = 0.25, 2.0
"""The longest that the driver sleeps; and how often it looks for hung actors and for free room."""
ANSWER_SECONDS = 3600.0
"""For a learner or the store."""

Phase = Literal["setting up", "training", "closing", "finished", "failed"]


class Lookout:
    """An actor is replaced unseen. A graver loss leaves its seat vacant, and raises `Lost`."""

    def __init__(self, roster: Roster, options: Options, sample_seconds: float) -> None:
        self._roster, self._options, self._sample_seconds = roster, options, sample_seconds
        self.phase: Phase = "setting up"
        self.losses, self.patience = Losses(options.max_restarts), ANSWER_SECONDS
        self._next_round = 0.0

    def submit(self, seat: Seat, method: Any, *args: Any) -> Pending:
        if seat.handle is None:
            raise Lost(seat.role, "it has not been replaced.")
        return partial(self.wait, seat, seat.life, seat.call(method, *args), self.patience)

    def wait(self, seat: Seat, life: int, call: Any, patience: float) -> Any:
        deadline = time.monotonic() + patience
        while seat.life == life and not self.tend(call) and time.monotonic() < deadline:
            pass
        if seat.life != life:
            raise Lost(seat.role, "it has been replaced.")
        with self._watching(seat):
            if not ray.wait([call], timeout=0)[0]:
                raise Lost(seat.role, f"it had not answered after {patience:.0f} s.")
            return result(call, seat.role)

    def tend(self, call: Any = None) -> bool:
        """Wait a moment for news of any seat, and act on it. Returns whether the call has ended."""
        roster = self._roster
        if self.phase != "failed" and roster.learners_placed:
            roster.fill(roster.actors)
        if self.phase in ("training", "closing") and time.monotonic() > self._next_round:
            self._next_round = time.monotonic() + ROUND_SECONDS
            self._make_round()
        if self.phase == "training":
            self.set_to_work()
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
                others_work = self.phase != "training" or any(s.duty for s in roster.actors)
                if not (lost.role.startswith("actor") and others_work):
                    raise
        return False

    def set_to_work(self) -> None:
        for seat in self._roster.actors:
            if seat.built and not seat.duty:
                seat.duty = seat.call("run", self.store_peer())

    def call_roll(self) -> None:
        self.ask_store("roll_call", [seat.life for seat in self._roster.actors])

    def ask_store(self, *call: Any) -> Any:
        """Without looking after anyone meanwhile."""
        with self._watching(store := self._roster.store):
            return result(store.call(*call), store.role, ANSWER_SECONDS)

    def limit_building(self) -> None:
        for seat in self._roster.seats:
            if seat.node and not seat.built and time.monotonic() - seat.since > ANSWER_SECONDS:
                with self._watching(seat):
                    raise Lost(seat.role, "it took over an hour to load its reward or model.")

    def store_peer(self) -> RayPeer:
        return RayPeer(self._roster.store.handle, "store")

    def _make_round(self) -> None:
        roster = self._roster
        hung = self.ask_store("overdue", self._options.hang_seconds, self._sample_seconds)
        for (index, life), seconds in hung.items():
            if (seat := roster.actors[index]).life == life:
                with self._watching(seat):
                    raise Lost(
                        seat.role,
                        f"it hung for {seconds:.0f} s on one block, in its reward or target. If a "
                        "block may take that long, raise hang_seconds.",
                    )
        if self.phase == "training":
            roster.grow()
        if not (lead := roster.learners[0]).duty:  # or a wait for what it left on a dead node lasts
            lead.duty = lead.handle.node.remote()

    @contextmanager
    def _watching(self, seat: Seat) -> Iterator[None]:
        """Deals with a loss that a call to this seat reveals, and raises it again."""
        try:
            try:
                yield
            except BrokenTeam as error:
                raise Lost(seat.role, f"the learners' connection broke: {error}") from None
        except Lost as lost:
            if self.phase != "failed":
                self._lose(self._roster.store if lost.role == "store" else seat, lost)
            raise

    def _lose(self, seat: Seat, lost: Lost) -> None:
        roster = self._roster
        gone = roster.learners if seat.kind == "learner" else [seat]
        roster.note_dead_nodes(gone)
        roster.vacate(gone)
        if seat.kind != "actor" and self.phase != "finished":
            self.phase = "setting up"
        if seat.kind == "store":  # they will each find it gone, which is no news
            for actor in roster.actors:
                actor.duty = None
        if len(gone) > 1:
            lost = Lost("the learners", lost.why)
        self.losses.add(lost)
        self._options.say(f"{lost} Starting a replacement.")
        if seat.kind == "learner":
            roster.make_way()
        elif seat.kind == "actor" and self.phase in ("training", "closing"):
            self.call_roll()
