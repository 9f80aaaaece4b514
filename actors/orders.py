"""What the store has asked of which actor, and has not yet been given."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

FIRST_ORDER_SECONDS, LEAST_SECONDS, SLOWER = 3600.0, 120.0, 20
"""An order is overdue once it has taken 20 times as long as the slowest before it."""


class Badge(NamedTuple):
    """An actor, and how many have had its number before."""

    number: int
    life: int = 0


@dataclass(frozen=True)
class Order:
    """Asks an actor for `size` samples, which may be none for now."""

    size: int
    serial: int = -1
    version: int = -1
    weights: Any = None
    """Or a function that fetches them, or the job that was dealt. `None` if the actor has this
    version already."""
    hurried: bool = False
    """Whether to ask for the next order before starting on this one."""
    quick_seconds: float = 0.0
    """If it takes less than this, the next should be larger."""


@dataclass(frozen=True)
class Receipt:
    """What filling an order took."""

    serial: int
    waited_seconds: float = 0.0
    failures: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Entry:
    actor: Badge
    size: int
    turn: int | None
    """Which of a round's jobs it is."""
    since: float
    void: bool = False


class Ledger:
    def __init__(self) -> None:
        self.awaited = 0
        """Samples, in the orders that are not void."""
        self.filled: Counter[int] = Counter()
        """Samples, by the actor's number."""
        self._entries: dict[int | Badge, Entry] = {}
        self._serials, self._slowest = count(), 0.0
        self._lives: Sequence[int] = ()

    def is_gone(self, actor: Badge) -> bool:
        return actor.number < len(self._lives) and actor.life < self._lives[actor.number]

    def enter(self, actor: Badge, size: int, turn: int | None) -> int:
        self._entries[serial := next(self._serials)] = Entry(actor, size, turn, time.monotonic())
        self.awaited += size
        return serial

    def expect(self, actor: Badge) -> None:
        """One that is still at work for an earlier store, and may hang there."""
        self._entries.setdefault(actor, Entry(actor, 1, None, time.monotonic(), void=True))

    def settle(self, serial: int | Badge) -> int:
        """The order's size; or 0 if its samples are no longer wanted."""
        if (entry := self._entries.pop(serial, None)) is None or entry.void:
            return 0
        self._slowest = max(self._slowest, time.monotonic() - entry.since)
        self.awaited -= entry.size
        self.filled[entry.actor.number] += entry.size
        return entry.size

    def void_all(self) -> None:
        """They stay on the books, since their actors may yet hang."""
        self.awaited = 0
        for entry in self._entries.values():
            entry.void = True

    def strike_off(self, lives: Sequence[int]) -> list[int]:
        """The orders of actors from before these lives. Returns the jobs that are to deal again."""
        self._lives = lives
        gone = [serial for serial, entry in self._entries.items() if self.is_gone(entry.actor)]
        wanted = [entry for entry in map(self._entries.pop, gone) if not entry.void]
        self.awaited -= sum(entry.size for entry in wanted)
        return [entry.turn for entry in wanted if entry.turn is not None]

    def overdue(self, limit: float | None, sample_seconds: float) -> dict[Badge, float]:
        """The actors that seem to hang, and for how long."""
        usual = max(LEAST_SECONDS, SLOWER * self._slowest) if self._slowest else FIRST_ORDER_SECONDS
        return {
            entry.actor: age
            for entry in self._entries.values()
            if (age := time.monotonic() - entry.since)
            > (limit or max(usual, 2 * entry.size * sample_seconds))
        }
