"""The meeting point: samples pass one way and weights the other."""

import threading
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..models import Block
from .pace import Pace
from .replay import ReplayBuffer

WAIT_SECONDS = 0.2
LISTED_FAILURES = 1000


@dataclass(frozen=True)
class Order:
    """Asks an actor for `size` samples, which may be none for now."""

    size: int
    version: int
    weights: Any
    """Or the job that was dealt. `None` if the actor has this version already."""
    hurried: bool = False
    """Whether to ask for the next order before starting on this one."""


@dataclass(frozen=True)
class Receipt:
    """What filling an order took."""

    ordered: int
    waited_seconds: float = 0.0
    failures: list[dict[str, Any]] = field(default_factory=list)


class Store:
    """Hands out orders only while there is room, which bounds both its queue and the lag.

    Its methods may be called from several threads, and none waits longer than WAIT_SECONDS.
    """

    def __init__(self, seed: np.random.SeedSequence) -> None:
        self._rng = np.random.default_rng(seed)
        self._changed = threading.Condition()
        self._closed = False
        self._queue: list[Block] = []
        self._buffer: ReplayBuffer | None = None
        self._weights: Any = None
        self._counts: Counter[str] = Counter(scored=0, dropped=0, failed=0)
        self._failures: list[dict[str, Any]] = []
        self._queued = self._ordered = 0
        self._credit = self._waited = 0.0

    def open(self, pace: Pace, step: int) -> None:
        """Begin serving a learner that has made `step` updates."""
        self._pace, self._version, self._delivery = pace, step, pace.batch_size
        self._delivered = step * pace.batch_size
        self._patience = WAIT_SECONDS if pace.actors else 0.0

    def close(self) -> None:
        """Send the actors home."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def order(self, wanted: int, have: int) -> Order | None:
        """For an actor with weights of version `have`: its next job, or `None` once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._room_for(wanted), self._patience)
            if self._closed:
                return None
            size = self._room_for(wanted)
            turn = self._queued + self._ordered
            self._ordered += size
            if size and self._pace.dealt:
                return Order(size, self._version, self._weights[turn])
            news = size and have != self._version
            hurried = self._pace.tight and self._pace.actors > 0
            return Order(size, self._version, self._weights if news else None, hurried)

    def put(self, block: Block, receipt: Receipt) -> None:
        """Accept the samples of an order, stamped with the `version` that made them."""
        if not self._pace.dealt:  # an array from Ray pins shared memory for as long as it lives
            block = deepcopy(block)
        with self._changed:
            self._ordered -= receipt.ordered
            self._waited += receipt.waited_seconds
            self._counts.update(scored=receipt.ordered)
            self._note_failures(receipt.failures)
            if not self._pace.replay:
                block = self._without_stale(block)
            elif len(block):
                self._remember(block)
            self._queue.append(block)
            self._queued += len(block)
            self._credit += (1 + self._pace.replay) * len(block)
            self._changed.notify_all()

    def take(self, version: int, weights: Any, update_seconds: float) -> Block | None:
        """For the learner: publish any new weights, and get whole batches, if there are any.

        The block's `fresh` item tells new samples from replayed ones.
        """
        with self._changed:
            if weights is not None and version >= self._version:
                self._version, self._weights = version, deepcopy(weights)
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

    def status(self) -> dict[str, float]:
        """Counters since the run began, how full the queue is, and how long an actor has waited."""
        with self._changed:
            fill = min(1.0, self._queued / self._pace.window(self._delivery))
            waited = self._waited / max(self._pace.actors, 1)
            return {**self._counts, "store_fill": fill, "waited_seconds": waited}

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
        if "replay" in state:
            self._remember(Block(**state["replay"]))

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
            - self._ordered
            - (0 if self._pace.replay else unlearned)
        )

    def _room_for(self, wanted: int) -> int:
        """A whole block; or less, if the learner would otherwise go short."""
        if self._weights is None:
            return 0
        size, room = self._pace.block(self._delivery, wanted), max(self._room(), 0)
        if room >= size or self._queued + self._ordered < self._delivery:
            return min(size, room)
        return 0

    def _ready(self) -> int:
        """Samples that can be delivered now."""
        batch_size = self._pace.batch_size
        return min(self._delivery, int(self._credit + 1e-6) // batch_size * batch_size)

    def _worth_answering(self) -> bool:
        """Whether half a delivery is ready, or nothing more can arrive before newer weights do."""
        stalled = self._closed or (not self._ordered and self._room() <= 0)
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
