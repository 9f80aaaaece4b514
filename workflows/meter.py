"""Rates and waiting times, from the running totals of the learner and the store."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..actors.pace import Pace
from ..actors.trainer import Progress, Report
from ..envs.env import Array
from .metrics import BY_ACTOR

SHARES = ("learner_waiting", "actors_waiting", "store_busy")


class Meter:
    """Begins anew whenever the crew starts."""

    def __init__(self, pace: Pace, progress: Progress) -> None:
        self._pace = pace
        self._first: dict[str, Any] = {**asdict(progress), **dict.fromkeys(SHARES, 0), "filled": {}}
        self._last = self._first

    def seconds_since_reading(self, progress: Progress) -> float:
        return float(progress.train_seconds - self._last["train_seconds"])

    def read(self, report: Report, store: dict[str, Any]) -> dict[str, Any]:
        """One row of metrics, for the time since the reading before."""
        then = self._last
        now = self._last = (
            asdict(report.progress) | store | {"learner_waiting": report.waited_seconds}
        )
        row: dict[str, Any] = now | self._between(then, now) | report.metrics
        if not self._pace.fed:
            return {k: v for k, v in row.items() if k not in (*store, *SHARES, "replay_ratio")}
        rate = row["samples_per_second"]
        filled = {actor: n - then["filled"].get(actor, 0) for actor, n in now["filled"].items()}
        row[BY_ACTOR] = {
            actor: rate * n / max(sum(filled.values()), 1) for actor, n in filled.items()
        }
        return row | {"samples_per_actor_second": rate / max(row["actors_working"], 1)}

    def overall(self) -> dict[str, Any]:
        """For all the time up to the last reading."""
        seconds = self._last["train_seconds"] - self._first["train_seconds"]
        return self._last | self._between(self._first, self._last) | {"seconds": seconds}

    @staticmethod
    def _between(then: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
        def rate(total: str) -> float:
            seconds = max(now["train_seconds"] - then["train_seconds"], 1e-9)
            return float(now[total] - then[total]) / seconds

        return {
            "samples_per_second": rate("samples"),
            "updates_per_second": rate("updates"),
            "states_per_second": rate("states_visited") if now["states_visited"] else None,
            "replay_ratio": rate("replayed") / rate("samples") if rate("samples") else None,
            **{name: min(rate(name), 1.0) for name in SHARES},
        }


def as_array(metric: Any) -> Array:
    return np.asarray(metric.detach().cpu() if hasattr(metric, "detach") else metric)
