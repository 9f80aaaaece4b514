"""Has the actors anneal until log Z is known well enough, or its share of the work is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...actors.peer import Peer
from ...envs.env import Array
from ...envs.params import Layout
from ...learners.bridge import bridge_estimate
from ...learners.draws import at_random, by_chain
from ...learners.metric import undo
from ...models.chains import Chains, Tuning

GOOD_ERROR = 0.005
SHARE_OF_CALLS, FREE_CALLS = 0.15, 2000
"""Batched calls of the target, for each actor. The free ones are at most half of the run's own."""
GOOD_VARIANCE = 1.0
"""Annealing gets four times the levels while one path's variance is above this."""
MOST_BATCHES = 400
COMPILED_CALLS = 100


@dataclass
class Evidence:
    actors: Sequence[Peer]
    layout: Layout
    learner: dict[str, Any]
    """The adapter's final state."""
    paths: int
    """In each direction, for one actor at a time."""
    rng: np.random.Generator

    def estimate(self, ess: float) -> dict[str, Any]:
        """`ess` is the draws' effective number."""
        warmup, totals = self.learner["warmup"], self.learner["totals"]
        self._tuning, chains = Tuning(**warmup["tuning"]), Chains(**warmup["chains"])
        self._steps = chains.size[0, :, None] * chains.stretch[0]
        left = max(SHARE_OF_CALLS * totals["calls"], min(totals["calls"] / 2, FREE_CALLS))
        levels = 1
        batches: list[Array] = []
        while True:
            cost = 1 + (levels - 1) * self._tuning.calls_per_step()
            batches.append(self._anneal(levels, totals["compiled"] > 0 and cost > COMPILED_CALLS))
            up, down = np.concatenate(batches, axis=1)
            left, error = left - cost, bridge_estimate(up, down)[1]
            poor = len(batches) == 1 and len(up) * error**2 > GOOD_VARIANCE
            if poor and 4 * (4 * levels * self._tuning.calls_per_step()) < left:
                levels, batches = 4 * levels, []
            elif error < GOOD_ERROR or left < cost or len(batches) >= MOST_BATCHES:
                break
        log_z, error = bridge_estimate(up, down, ess)
        return {"log_z": log_z, "log_z_se": error, "log_z_paths": len(up), "log_z_levels": levels}

    def _anneal(self, levels: int, compile: bool) -> Array:
        calls = [
            actor.submit(
                "ask", "anneal", self._tuning, compile, self._steps, levels, self._starts()
            )
            for actor in self.actors
        ]
        return np.concatenate([call() for call in calls], axis=1)

    def _starts(self) -> Array:
        """Draws at random, as the kernel sees them."""
        chosen = at_random(by_chain(self.learner["draws"]), self.paths, self.rng)
        x = self.layout.from_columns(torch.tensor(chosen[:, :-1], dtype=torch.float64)).numpy()
        if (finite := np.flatnonzero(np.isfinite(x).all(axis=1))).size:  # else rounded onto a bound
            x = x[np.resize(finite, len(x))]
        return undo(x - self._tuning.shift, self._tuning.scale)
