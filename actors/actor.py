"""The producing end of the pipeline."""

import time
from typing import Any, Protocol

import numpy as np

from ..models import Block
from .orders import Badge, Order, Receipt
from .peer import Peer, Pending

WORTHWHILE_GAIN = 1.3
"""A block that beat the best rate by this factor is doubled: each call has a fixed cost."""


class Sampler(Protocol):
    """Makes the samples of one kind of workflow."""

    def load(self, weights: Any) -> None:
        """Use these weights from now on; or do this job next, where jobs are dealt."""

    def sample(self, n: int) -> tuple[Block, list[dict[str, Any]]]:
        """`n` attempts: the samples, and a record of each that failed."""


class Actor:
    """Fills a store's orders."""

    def __init__(self, sampler: Sampler, badge: Badge) -> None:
        self.sampler, self._badge = sampler, badge
        self._wanted, self._best_rate, self._waited = 1, 0.0, 0.0
        self._next: Pending | None = None
        self._sent: Pending | None = None

    def run(self, store: Peer) -> None:
        """Work until the store closes."""
        self._next = self._sent = None
        while self.work(store):
            pass

    def work(self, store: Peer) -> bool:
        """Fill one order, if there is one. Returns whether the store is still open."""
        asked = time.perf_counter()
        order: Order | None = (self._next or self._request(store))()
        self._next = None
        began = time.perf_counter()
        self._waited += began - asked
        if order is None or not order.size:
            return order is not None
        if order.weights is not None:
            self.sampler.load(order.weights() if callable(order.weights) else order.weights)
        if order.hurried:
            self._next = self._request(store)
        block, failures = self.sampler.sample(order.size)
        self._adapt(order, time.perf_counter() - began)
        block = block.with_items(version=np.full(len(block), order.version))
        sent = store.submit("put", block, Receipt(order.serial, self._waited, failures))
        due, self._sent = (self._sent, sent) if order.hurried else (sent, None)
        if due:
            due()
        self._waited = 0.0
        return True

    def ask(self, method: str, *args: Any) -> Any:
        """Call the sampler itself, before or after training."""
        return getattr(self.sampler, method)(*args)

    def _request(self, store: Peer) -> Pending:
        return store.submit("order", self._badge, self._wanted)

    def _adapt(self, order: Order, seconds: float) -> None:
        """Grow the block that this actor asks for."""
        size, quick = order.size, order.quick_seconds
        rate = size / seconds
        if seconds < quick or rate > WORTHWHILE_GAIN * self._best_rate:
            self._wanted = max(self._wanted, size * (8 if seconds < quick / 8 else 2))
        self._best_rate = max(self._best_rate, rate)
