"""The consuming end of the pipeline."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

import numpy as np

from ..models import Block
from ..models.block import Credit
from .pace import Pace
from .peer import Lost, Peer, Pending


class Learner(Protocol):
    """Turns the samples of one kind of workflow into weights."""

    def batches(self, block: Block, batch_size: int, spent: float) -> Sequence[Any]:
        """Prepare a block's updates, with this share of the budget spent."""

    def update(self, batch: Any) -> Credit | None:
        """Learn from one batch."""

    def weights(self) -> Any:
        """What the actors need for their next samples."""

    def preview(self) -> Any:
        """What the driver evaluates while the run goes on."""

    def metrics(self) -> dict[str, float | None]:
        """Figures since this was last asked."""

    def state(self) -> dict[str, Any]:
        """Arrays and plain values from which `restore` continues."""

    def restore(self, state: dict[str, Any]) -> None: ...


@dataclass
class Progress:
    """Totals across resumes."""

    steps: int = 0
    updates: int = 0
    """These number the weights' versions. For a gradient learner they are the steps."""
    train_seconds: float = 0.0
    samples: int = 0
    replayed: int = 0
    states_visited: int = 0


@dataclass(frozen=True)
class Budget:
    """A run ends when either is used up."""

    steps: int | None = None
    seconds: float | None = None

    def spent(self, progress: Progress) -> float:
        """The share that has been used."""
        return max(
            progress.steps / (self.steps or math.inf),
            progress.train_seconds / (self.seconds or math.inf),
        )


@dataclass(frozen=True)
class Report:
    """One stretch of training."""

    progress: Progress
    metrics: dict[str, float | None]
    waited_seconds: float
    """For samples, since `start`."""
    spent: float
    """The share of the budget that is used, or 1 if the learner has stopped early."""


class Trainer:
    """Feeds a learner from the store, and publishes its weights there.

    Where a stretch ends does not affect what is learned: unused batches wait for the next.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner, self.progress = learner, Progress()
        self._batches: deque[tuple[Any, list[int]]] = deque()
        self._next: Pending | None = None
        self._update_seconds = self._updated_at = 0.0
        self._stopped: Budget | None = None
        """The budget that the learner has stopped short of. Under another, it goes on."""

    def start(
        self, store: Peer, pace: Pace, budget: Budget, idle: Callable[[], object] | None = None
    ) -> Progress:
        """Start the clock, from the last update: time lost to a failure is not charged.

        In one process, `idle` lets the actor work when the store is empty.
        """
        self._store, self._pace, self._budget, self._idle = store, pace, budget, idle
        self._published, self._waited = -1, 0.0
        self._clock = self.progress.train_seconds = self._updated_at
        self._origin = time.perf_counter() - self._clock
        return replace(self.progress)

    def halt(self) -> None:
        """Leave no request with the store, which is about to open again."""
        pending, self._next = self._next, None
        if pending:
            with suppress(Lost):
                pending()

    def advance(self, seconds: float, pause_every: int | None) -> Report:
        """Train for this long, or to the next multiple of `pause_every` or the budget's end."""
        progress, lags, fresh_before = self.progress, [], self.progress.samples
        until = time.perf_counter() + seconds
        if self._idle:  # in one process, nothing trains between stretches
            self._origin = time.perf_counter() - self._clock
        while self._spent() < 1 and (began := time.perf_counter()) < until:
            if updating := bool(self._batches):
                batch, (fresh, states, *lag) = self._batches.popleft()
                credit = self.learner.update(batch) or Credit(1, fresh, 0.0)
                self._update_seconds += (time.perf_counter() - began - self._update_seconds) / 16
                self._origin += credit.paused_seconds
                self._stopped = self._budget if credit.last else None
                progress.updates += 1
                progress.steps += credit.steps
                progress.samples += credit.samples
                progress.replayed += self._pace.batch_size - fresh
                progress.states_visited += states
                lags.append(lag)
            else:
                self._refill()
            self._clock = time.perf_counter() - self._origin
            if updating or not self._pace.dealt:  # a round under way may be compiling
                progress.train_seconds = self._clock
            if updating:
                self._updated_at = self._clock
                if pause_every and progress.updates % pause_every == 0:
                    break
        metrics = self.learner.metrics()
        if (fresh := progress.samples - fresh_before) and self._pace.fed:
            totals, peaks = zip(*lags, strict=True)
            metrics |= {"lag": sum(totals) / fresh, "lag_max": max(peaks)}
        return Report(replace(progress), metrics, self._waited, self._spent())

    def preview(self) -> Any:
        return self.learner.preview()

    def ask(self, method: str, *args: Any) -> Any:
        """Call the learner itself, before it starts."""
        return getattr(self.learner, method)(*args)

    def state(self) -> dict[str, Any]:
        return {
            "progress": asdict(self.progress),
            "updated_at": self._updated_at,
            "stopped": self._stopped and asdict(self._stopped),
            "learner": self.learner.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.learner.restore(state["learner"])  # if this fails, there is no progress to save
        self.progress = Progress(**state["progress"])
        self._updated_at = state["updated_at"]
        self._stopped = state["stopped"] and Budget(**state["stopped"])

    def _spent(self) -> float:
        return max(self._budget.spent(self.progress), float(self._stopped == self._budget))

    def _refill(self) -> None:
        pace = self._pace
        if pace.fed:
            block = self._receive()
        else:  # the learner makes its own batches, and is told only how many
            n = pace.delivery(self.progress.updates, self._update_seconds)
            block = Block.of(fresh=np.ones(n, bool), version=np.full(n, self.progress.updates))
        if block is not None:
            batches = self.learner.batches(block, pace.batch_size, self._spent())
            self._batches.extend(zip(batches, self._counts(block), strict=True))

    def _receive(self) -> Block | None:
        """Try to get the next delivery, and ask for the one after.

        Asking also publishes the weights, so where lag is tight it waits until they are newer.
        """
        asked = time.perf_counter()
        pending, self._next = self._next or self._request(), None
        block: Block | None = pending()
        if block is None and self._idle:
            self._idle()
        self._waited += time.perf_counter() - asked
        if block is not None and self._pace.max_lag and not (self._idle or self._pace.tight):
            self._next = self._request()
        return block

    def _request(self) -> Pending:
        step = self.progress.updates
        weights = self.learner.weights() if step > self._published else None
        self._published = step
        return self._store.submit("take", step, weights, self._update_seconds)

    def _counts(self, block: Block) -> list[list[int]]:
        """For each batch: fresh samples, their states, and their total and greatest lag."""
        fresh, length, version = (
            block.items[name].reshape(-1, self._pace.batch_size)
            for name in ("fresh", "length", "version")
        )
        lag = fresh * (self.progress.updates + np.arange(len(fresh))[:, None] - version)
        columns = fresh.sum(axis=1), (fresh * length).sum(axis=1), lag.sum(axis=1), lag.max(axis=1)
        counts: list[list[int]] = np.stack(columns, axis=1).tolist()
        return counts
