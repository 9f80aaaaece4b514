"""The meeting point: samples pass one way and weights the other."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from ..models import Block
from .orders import Badge, Ledger, Order, Receipt
from .pace import Pace
from .replay import ReplayBuffer

WAIT_SECONDS = 0.2
LISTED_FAILURES = 1000


class Store:
    """Hands out orders only while there is room, which bounds both its queue and the lag.

    Its methods may be called from several threads, and none waits longer than WAIT_SECONDS.
    """

    def __init__(self, seed: np.random.SeedSequence, keep: Callable[[Any], Any] = deepcopy) -> None:
        """`keep` takes published weights, and gives the copy or the stand-in that orders carry."""
        self._rng, self._keep = np.random.default_rng(seed), keep
        self._changed = threading.Condition()
        self._closed = False
        self._queue: list[Block] = []
        self._buffer: ReplayBuffer | None = None
        self._weights: Any = None
        self._counts: Counter[str] = Counter(scored=0, dropped=0, failed=0)
        self._failures: list[dict[str, Any]] = []
        self._ledger, self._queued, self._credit = Ledger(), 0, 0.0
        self._has: dict[Badge, int] = {}
        """The actors at work, and the version of their weights."""
        self._undealt: list[int] = []

    def open(self, pace: Pace) -> None:
        """Begin serving a learner. It may have gone back to a checkpoint since the last opening.

        Samples from before are then void, unless they were costly enough to replay.
        """
        with self._changed:
            self._pace, self._delivery, self._closed = pace, pace.batch_size, False
            self._patience = WAIT_SECONDS if pace.actors else 0.0
            self._weights, self._version, self._delivered = None, -1, 0
            self._has = dict.fromkeys(self._has, -1)
            self._waited, self._cpu_seconds = 0.0, time.process_time()
            self._ledger.filled.clear()
            if not pace.replay:
                self._ledger.void_all()
                self._queue, self._queued, self._credit = [], 0, 0.0
            self._count_actors()

    def close(self) -> None:
        """Send the actors home."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def order(self, actor: Badge, wanted: int) -> Order | None:
        """An actor's next job, or `None` once closed."""
        with self._changed:
            if actor not in self._has and not self._ledger.is_gone(actor):
                self._has[actor] = -1
                self._ledger.settle(actor)
                self._count_actors()
            self._changed.wait_for(lambda: self._closed or self._room_for(wanted), self._patience)
            if self._closed or actor not in self._has:
                return None
            if not (size := self._room_for(wanted)):
                return Order(0)
            turn = self._undealt.pop(0) if self._pace.dealt else None
            serial = self._ledger.enter(actor, size, turn)
            if turn is not None:
                return Order(size, serial, self._version, self._weights[turn])
            news, self._has[actor] = self._has[actor] != self._version, self._version
            hurried = self._pace.tight and self._pace.actors > 0
            weights = self._weights if news else None
            return Order(size, serial, self._version, weights, hurried, self._pace.quick_seconds)

    def put(self, block: Block, receipt: Receipt) -> None:
        """Accept the samples of an order, stamped with the `version` that made them."""
        if not self._pace.dealt:  # an array from Ray pins shared memory for as long as it lives
            block = deepcopy(block)
        with self._changed:
            if not (ordered := self._ledger.settle(receipt.serial)):
                return
            self._waited += receipt.waited_seconds / max(len(self._has), 1)
            self._counts.update(scored=ordered)
            self._note_failures(receipt.failures)
            if not self._pace.replay:
                block = self._without_stale(block)
            elif len(block):
                self._remember(block)
            self._queue.append(block)
            self._queued += len(block)
            self._credit += (1 + self._pace.replay) * len(block)
            self._changed.notify_all()

    def roll_call(self, lives: list[int]) -> None:
        """Actors from before these lives are gone, and their orders go to others."""
        with self._changed:
            self._undealt += self._ledger.strike_off(lives)
            self._has = {a: had for a, had in self._has.items() if not self._ledger.is_gone(a)}
            self._count_actors()
            self._changed.notify_all()

    def expect(self, actors: list[Badge]) -> None:
        """These are overdue unless they ask for an order in good time."""
        with self._changed:
            for actor in set(actors) - self._has.keys():
                self._ledger.expect(actor)

    def overdue(self, limit: float | None, sample_seconds: float) -> dict[Badge, float]:
        with self._changed:
            return self._ledger.overdue(limit, sample_seconds)

    def take(self, version: int, weights: Any, update_seconds: float) -> Block | None:
        """For the learner: publish any new weights, and get whole batches, if there are any.

        The block's `fresh` item tells new samples from replayed ones.
        """
        if weights is not None:
            weights = deepcopy(weights) if self._pace.dealt else self._keep(weights)
        with self._changed:
            if self._weights is None:
                self._delivered = version * self._pace.batch_size
            if weights is not None and version >= self._version:
                self._undealt = list(range(len(weights))) if self._pace.dealt else []
                self._version, self._weights = version, weights
            self._delivery = self._pace.delivery(version, update_seconds)
            self._changed.notify_all()
            self._changed.wait_for(self._worth_answering, self._patience)
            if not (size := self._ready()):
                return None
            parts = [self._dequeue(min(size, self._queued))] if self._queued else []
            fresh = np.arange(size) < sum(map(len, parts))
            self._delivered += size
            self._credit -= size
            self._changed.notify_all()
            if fresh.all():
                return parts[0].with_items(fresh=fresh)
            assert self._buffer is not None
            parts.append(
                self._buffer.read(self._rng.integers(len(self._buffer), size=(~fresh).sum()))
            )
            return Block.join(parts).with_items(fresh=fresh).select(self._rng.permutation(size))

    def status(self) -> dict[str, Any]:
        """Counters since the run began; and since it opened, seconds and each actor's samples."""
        with self._changed:
            return {
                **self._counts,
                "store_fill": min(1.0, self._queued / self._pace.window(self._delivery)),
                "store_busy": (time.process_time() - self._cpu_seconds) * bool(self._pace.actors),
                "actors_waiting": self._waited,
                "actors_working": len(self._has),
                "filled": dict(self._ledger.filled),
            }

    def state(self) -> dict[str, Any]:
        """Everything that a resumed run needs."""
        with self._changed:
            state: dict[str, Any] = {"counts": dict(self._counts), "failures": list(self._failures)}
            if self._buffer:
                kept = self._buffer.read(np.arange(len(self._buffer)))
                state["replay"] = {"items": kept.items, "rows": kept.rows}
            return state

    def restore(self, state: dict[str, Any]) -> None:
        self._counts, self._failures = Counter(state["counts"]), state["failures"]
        self._buffer = None
        if "replay" in state:
            self._remember(Block(**state["replay"]))

    def _count_actors(self) -> None:
        """Where no actor has a fixed share, the queue is sized for those that are there."""
        if self._pace.actors and not self._pace.tight:
            self._pace = replace(self._pace, actors=max(len(self._has), 1))

    def _note_failures(self, failures: list[dict[str, Any]]) -> None:
        self._counts.update(failed=len(failures))
        self._failures += failures[: LISTED_FAILURES - len(self._failures)]

    def _remember(self, block: Block) -> None:
        if self._buffer is None:
            self._buffer = ReplayBuffer(like=block)
        self._buffer.add(block)

    def _room(self) -> int:
        unlearned = self._delivered - self._version * self._pace.batch_size
        return (
            self._pace.window(self._delivery)
            - self._queued
            - self._ledger.awaited
            - (0 if self._pace.replay else unlearned)
        )

    def _room_for(self, wanted: int) -> int:
        """A whole block; or less, if the learner would otherwise go short."""
        if self._weights is None:
            return 0
        size, room = self._pace.block(self._delivery, wanted), max(self._room(), 0)
        if room >= size or self._queued + self._ledger.awaited < self._delivery:
            return min(size, room)
        return 0

    def _ready(self) -> int:
        """Samples that can be delivered now."""
        batch_size = self._pace.batch_size
        return min(self._delivery, int(self._credit + 1e-6) // batch_size * batch_size)

    def _worth_answering(self) -> bool:
        """Whether half a delivery is ready, or nothing more can arrive before newer weights do."""
        stalled = self._closed or (not self._ledger.awaited and self._room() <= 0)
        return stalled or 2 * self._ready() >= self._delivery

    def _without_stale(self, block: Block) -> Block:
        """A block that others overtook may reach the learner too late."""
        position = self._delivered + self._queued + np.arange(len(block))
        in_time = position // self._pace.batch_size - block.items["version"] <= self._pace.max_lag
        self._counts.update(dropped=int((~in_time).sum()))
        return block if in_time.all() else block.select(in_time)

    def _dequeue(self, n: int) -> Block:
        block = self._queue[0] if len(self._queue) == 1 else Block.join(self._queue)
        self._queued -= n
        self._queue = [block.select(np.arange(n, len(block)))] if self._queued else []
        return block.select(np.arange(n)) if self._queued else block
