"""Rates and waiting times, from the running totals of the learner and the store."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..actors.trainer import Progress, Report
from ..envs.env import Array

RATES = {
    "samples_per_second": "samples",
    "updates_per_second": "updates",
    "states_per_second": "states_visited",
}


class Meter:
    """Each reading covers the time since the one before."""

    def __init__(self, progress: Progress) -> None:
        self._then = asdict(progress) | {"learner_waiting": 0.0, "actors_waiting": 0.0}

    def seconds_since_reading(self, progress: Progress) -> float:
        return float(progress.train_seconds - self._then["train_seconds"])

    def read(self, report: Report, store: dict[str, float]) -> dict[str, Any]:
        """One row of metrics. Waiting is a share of the time, from 0 to 1."""
        seconds = max(self.seconds_since_reading(report.progress), 1e-9)
        now = asdict(report.progress) | store | {"learner_waiting": report.waited_seconds}
        now["actors_waiting"] = now.pop("waited_seconds")
        per_second = {name: (now[name] - total) / seconds for name, total in self._then.items()}
        self._then = {name: now[name] for name in self._then}
        row = now | {name: per_second[total] for name, total in RATES.items()}
        row |= {name: min(per_second[name], 1.0) for name in ("learner_waiting", "actors_waiting")}
        return row | report.metrics


def as_array(metric: Any) -> Array:
    return np.asarray(metric.detach().cpu() if hasattr(metric, "detach") else metric)
