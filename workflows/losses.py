"""Tells bad luck, after which a run goes on, from a failure that repeats."""

import time
from collections import defaultdict
from typing import Any

from ..actors.peer import Lost
from ..envs import HeadraceError

MEMORY_SECONDS = 600.0
LISTED = 20


class Losses:
    """A loss counts until it is old and a checkpoint has followed it."""

    def __init__(self, allowed: int) -> None:
        self.count, self._allowed, self._saved_at = 0, allowed, 0.0
        self._latest: list[str] = []
        self._times: dict[str, list[float]] = defaultdict(list)

    def continue_from(self, summary: dict[str, Any]) -> None:
        self.count += summary.get("restarts", 0)
        self._latest[:0] = summary.get("losses", [])

    def summary(self) -> dict[str, Any]:
        return {"restarts": self.count, "losses": self._latest}

    def note_checkpoint(self) -> None:
        self._saved_at = time.monotonic()

    def add(self, lost: Lost) -> None:
        """Raises if this is one too many for its role."""
        now = time.monotonic()
        forgotten = min(now - MEMORY_SECONDS, self._saved_at)
        times = self._times[lost.role] = [t for t in self._times[lost.role] if t > forgotten]
        times.append(now)
        if len(times) > self._allowed:
            raise HeadraceError(
                f"The run has lost {lost.role} {len(times)} time(s), more than max_restarts="
                f"{self._allowed}. The last time, {lost.why}"
            ) from None
        self.count, self._latest = self.count + 1, [*self._latest, str(lost)][-LISTED:]
