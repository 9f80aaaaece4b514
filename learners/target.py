"""The log rewards that a GFlowNet is trained on: finite everywhere, and tempered at first."""

import math
from dataclasses import dataclass

import numpy as np

from ..envs import RewardError
from ..envs.env import Array

ZERO_SHARE = 1e-3
"""The most probability that the floor gives to all objects of reward 0 together."""
CLIFF = 5000.0
"""A log reward this far below the best, such as −1e9, is a way of writing a reward of 0."""
MAX_LOG_REWARD = 1e6
"""Beyond this, float32 cannot tell rewards apart."""
FIRST_RANGE = 4.0
"""Annealing begins with all log rewards within this many nats of one another."""
BUDGET_SHARE = 1 / 3
"""Annealing is over by this share of the budget, however few updates that was."""


@dataclass
class Target:
    """Floors rewards of 0, and raises rewards to a power that climbs geometrically to 1.

    The floor is ZERO_SHARE · (best reward seen) / (number of states). Since Z is at least the best
    reward, it cannot bias the target by more than ZERO_SHARE. Positive rewards are never floored,
    as their differences lead the way up; and where some are lower, the floor drops to those.

    Annealing lets the sampler spread over all modes before the valleys between them deepen.
    """

    log_states: float
    anneal_steps: int
    progress: float = 0.0
    pivot: float | None = None
    """The first positive reward's logarithm, which annealing leaves in place."""
    low: float = 0.0
    high: float = 0.0
    has_zeros: bool = False

    def log_rewards(self, log_r: Array, batch_size: int, spent: float) -> Array:
        """Training targets for consecutive batches, with this share of the budget spent."""
        best = float(log_r.max())
        if self.pivot is None and best < -CLIFF and (log_r == best).all():
            return np.zeros(len(log_r))  # nothing to prefer yet, so search evenly
        if self.pivot is None or best > self.high + CLIFF:
            self._start_at(best)
        assert self.pivot is not None
        self.high = max(self.high, best)
        positive = self.is_positive(log_r)
        self.low = float(log_r.min(initial=self.low, where=positive))
        self.has_zeros |= not positive.all()
        floor = min(self.low, self.high - self.log_states + math.log(ZERO_SHARE))
        log_r = np.where(positive, log_r, floor)

        self.progress = max(self.progress, spent / BUDGET_SHARE) if self.anneal_steps else 1.0
        if self.progress >= 1:
            return log_r
        progress = self.progress + np.arange(len(log_r)) // batch_size / self.anneal_steps
        self.progress += len(log_r) / batch_size / self.anneal_steps
        full_range = self.high - (floor if self.has_zeros else self.low)
        power = (FIRST_RANGE / max(FIRST_RANGE, full_range)) ** np.maximum(1 - progress, 0)
        return np.asarray(self.pivot + power * (log_r - self.pivot))

    def is_positive(self, log_r: Array) -> Array:
        return log_r > self.high - CLIFF

    def _start_at(self, best: float) -> None:
        if abs(best) > MAX_LOG_REWARD:
            raise RewardError(
                f"The best log reward so far is {best:.6g}, too far from 0 to train on in float32. "
                "Subtract a constant from it, which changes log Z but not the samples."
            )
        self.pivot = self.low = self.high = best
        self.progress = 0.0
