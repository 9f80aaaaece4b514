"""Early stopping: scores the averaged weights on validation rows, and keeps the best."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ..envs.env import Array
from ..models.weights import Weights

SPACING = 0.03
"""Looks are at least this share of the updates so far apart."""
PATIENCE, PATIENCE_UPDATES = 0.5, 300
"""A run stops once it has gone on for this share again, and this long, with nothing to keep."""


@dataclass(frozen=True)
class Kept:
    weights: Weights
    step: int
    score: float
    peak: Array
    """Each row's score under the best weights so far."""


@dataclass
class Watch:
    judge: Callable[[Weights], Array]
    """Each validation row's score. Higher is better."""
    spacing: int
    """The fewest updates between looks."""
    choosing: bool
    """If not, the newest weights are kept, and no run stops early."""
    tolerance: float = 0.0
    """Newer weights are kept unless they score this many standard errors below the best."""

    def begin(self, weights: Weights) -> None:
        """The untrained weights are the first to beat."""
        scores = self.judge(weights)
        self.looked, self.latest = 0, _mean(scores)
        self.kept = Kept(weights, 0, self.latest, scores)

    def is_due(self, step: int) -> bool:
        return step - self.looked >= max(self.spacing, SPACING * step)

    def look(self, step: int, weights: Weights) -> bool:
        """Returns whether to stop."""
        scores = self.judge(weights)
        self.kept = self._choose(step, weights, scores)
        self.looked, self.latest = step, _mean(scores)
        return step - self.kept.step >= max(PATIENCE * self.kept.step, PATIENCE_UPDATES)

    def figure(self) -> float | None:
        """The mean score at the last look, if there are validation rows."""
        return self.latest if len(self.kept.peak) else None

    def state(self, step: int, weights: Weights) -> dict[str, Any]:
        """As if it looked now, which it does not, so that checkpoints do not change a run."""
        return asdict(self._choose(step, weights, self.judge(weights)))

    def restore(self, state: dict[str, Any], step: int) -> None:
        self.kept, self.looked = Kept(**state), step

    def _choose(self, step: int, weights: Weights, scores: Array) -> Kept:
        new, old = Kept(weights, step, _mean(scores), scores), self.kept
        if not self.choosing or new.score >= _mean(old.peak):
            return new
        with np.errstate(invalid="ignore"):
            loss = old.peak - scores
            within = loss.mean() < self.tolerance * loss.std() / math.sqrt(len(loss))
        return replace(new, peak=old.peak) if within else old


def _mean(scores: Array) -> float:
    return float(scores.mean()) if len(scores) and np.isfinite(scores).all() else -math.inf
