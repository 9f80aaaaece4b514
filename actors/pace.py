"""How much travels at a time, and how far actors may run ahead of the learner."""

import math
from dataclasses import dataclass

DELIVERY_SECONDS = 0.06
"""Learner time in one delivery. A Ray call costs 1-2 ms, which this keeps to a few percent."""
QUICK_SECONDS, BLOCKS_PER_SECOND = 0.125, 64
"""Blocks grow until they take this long, and all actors together deliver no more than this many."""
UNTIMED_UPDATES = 16
MAX_UPDATES = 256


@dataclass(frozen=True)
class Pace:
    """All sizes are in samples."""

    batch_size: int
    max_lag: int
    """Without replay: the most updates between the weights that make a sample and its use."""
    replay: float
    """The most replayed samples for each fresh one. With replay, lag is not bounded."""
    actors: int
    timed: bool
    """Whether sizes may follow measured time. If not, a seed repeats exactly."""
    dealt: bool = False
    """Whether the learner publishes a list of jobs, one for each sample of its next batch."""
    tight: bool = False
    """Whether lag is scarce: the actors share one delivery while the learner uses another."""
    fed: bool = True
    """Whether there are any samples. If not, the learner makes its own batches."""

    @classmethod
    def in_rounds(cls, jobs: int, actors: int) -> "Pace":
        """Each update waits for all of its jobs, and any actor may take any of them."""
        return cls(jobs, max_lag=0, replay=0, actors=actors, timed=False, dealt=True)

    @classmethod
    def unfed(cls, batch_size: int, timed: bool) -> "Pace":
        return cls(batch_size, UNTIMED_UPDATES, replay=0, actors=0, timed=timed, fed=False)

    @property
    def quick_seconds(self) -> float:
        return max(QUICK_SECONDS, self.actors / BLOCKS_PER_SECOND)

    def delivery(self, step: int, update_seconds: float) -> int:
        """What the learner takes at once: whole batches, and few while the weights change fast."""
        timed = self.timed and update_seconds > 0
        updates = min(DELIVERY_SECONDS / update_seconds if timed else UNTIMED_UPDATES, 2 + step / 8)
        if not self.replay:
            under_way = 2 if self.tight else self.actors + 3 if self.actors else 1
            updates = min(updates, (self.max_lag + 1) / under_way)
        return self.batch_size * max(1, min(int(updates), MAX_UPDATES))

    def block(self, delivery: int, wanted: int) -> int:
        """What one actor makes at once, given the most that it would like to."""
        if self.dealt:
            return 1
        if self.tight:
            return math.ceil(delivery / max(self.actors, 1))
        if not self.timed:
            return math.ceil(delivery / (1 + self.replay))
        share = self.window(delivery) / max(self.actors, 1)
        return min(wanted, delivery, math.ceil(share))

    def window(self, delivery: int) -> int:
        """The most that may be ordered but not yet learned from.

        That is a delivery in use, one on its way, and a block for each actor.
        """
        enough = (2 if self.tight else 2 + max(self.actors, 1)) * delivery
        return enough if self.replay else min(enough, (self.max_lag + 1) * self.batch_size)
