"""The log rewards that a GFlowNet is trained on: finite everywhere, and tempered at first."""

import math
from dataclasses import dataclass

import numpy as np

from ..envs.env import Array

ZERO_SHARE = 1e-3
"""The most probability that the floor gives to all objects of reward 0 together."""
FIRST_RANGE = 4.0
"""Annealing begins with all log rewards within this many nats of one another."""
BUDGET_SHARE = 1 / 3
"""Annealing is over by this share of the budget, however few updates that was."""


@dataclass
class Target:
    """Floors rewards of 0, and raises rewards to a power that climbs geometrically to 1.

    The floor is ZERO_SHARE · (best reward seen) / (number of states). Since Z is at least the
    best reward, it cannot bias the target by more than ZERO_SHARE, at any scale of rewards.

    Annealing lets the sampler spread over all modes before the valleys between them deepen.
    """

    log_states: float
    anneal_steps: int
    progress: float = 0.0
    pivot: float | None = None
    """The first positive reward's logarithm, which annealing leaves in place."""
    low: float = 0.0
    high: float = 0.0

    def log_rewards(self, log_r: Array, batch_size: int, spent: float) -> Array:
        """Training targets for consecutive batches, with this share of the budget spent."""
        best = float(log_r.max())
        if self.pivot is None:
            if best == -math.inf:
                return np.zeros(len(log_r))  # nothing to prefer yet, so search evenly
            self.pivot = self.low = self.high = best
        self.high = max(self.high, best)
        log_r = np.where(log_r > -np.inf, log_r, self.high - self.log_states + math.log(ZERO_SHARE))
        self.progress = max(self.progress, spent / BUDGET_SHARE) if self.anneal_steps else 1.0
        if self.progress >= 1:
            return log_r
        self.low = min(self.low, float(log_r.min()))
        progress = self.progress + np.arange(len(log_r)) // batch_size / self.anneal_steps
        self.progress += len(log_r) / batch_size / self.anneal_steps
        first_power = FIRST_RANGE / max(FIRST_RANGE, self.high - self.low)
        power = first_power ** np.maximum(1 - progress, 0)
        return np.asarray(self.pivot + power * (log_r - self.pivot))
