"""Rates and waiting times, from the running totals of the learner and the store."""

from collections import Counter, deque
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np

from ..actors.pace import Pace
from ..actors.trainer import Progress, Report
from ..envs.env import Array
from .metrics import BY_ACTOR, PER_ACTOR, PIPELINE

SHARES = ("learner_waiting", "actors_waiting", "store_busy")
MARKS = 10
"""Rates look back over this many marks. A reading is one if half of the actors have delivered
since the last, so the slower the reward, the longer the span."""


class Meter:
    """Begins anew whenever the crew starts."""

    def __init__(self, pace: Pace, progress: Progress) -> None:
        self._pace, self._meaningless = pace, _meaningless(pace)
        self._first: dict[str, Any] = {**asdict(progress), **dict.fromkeys(SHARES, 0), "filled": {}}
        self._last, self._marks = self._first, deque([self._first], maxlen=MARKS)

    def seconds_since_reading(self, progress: Progress) -> float:
        return float(progress.train_seconds - self._last["train_seconds"])

    def read(self, report: Report, store: dict[str, Any]) -> dict[str, Any]:
        """One row of metrics: those that mean something at this pace."""
        lag = {"lag_max": report.metrics.get("lag_max") or self._last.get("lag_max", 0)}
        totals = asdict(report.progress) | store
        self._last = totals | lag | {"learner_waiting": report.waited_seconds}
        row = totals | self._since(self._marks[0]) | report.metrics
        row["store_fill"] = fmean(
            seen["store_fill"] for seen in (*self._marks, store) if "store_fill" in seen
        )
        if 2 * len(self._delivered_since(self._marks[-1])) >= store["actors_working"]:
            self._marks.append(self._last)
        return {name: value for name, value in row.items() if name not in self._meaningless}

    def overall(self) -> dict[str, Any]:
        """For all the time up to the last reading."""
        seconds = self._last["train_seconds"] - self._first["train_seconds"]
        return self._last | self._since(self._first) | {"seconds": seconds}

    def _since(self, then: dict[str, Any]) -> dict[str, Any]:
        now, delivered = self._last, self._delivered_since(then)
        seconds = now["train_seconds"] - then["train_seconds"]

        def rate(total: str) -> float:
            return float((now[total] - then[total]) / seconds) if seconds > 0 else 0.0

        samples, shares = rate("samples"), {name: min(rate(name), 1.0) for name in SHARES}
        if not self._pace.actors:  # in one process, they take turns
            shares["actors_waiting"] = 1 - shares["learner_waiting"]
        return shares | {
            "samples_per_second": samples,
            PER_ACTOR: samples / max(now.get("actors_working", 0), 1),
            BY_ACTOR: {i: samples * delivered[i] / (delivered.total() or 1) for i in now["filled"]},
            "updates_per_second": rate("updates"),
            "states_per_second": rate("states_visited") if now["states_visited"] else None,
            "replay_ratio": rate("replayed") / samples if samples else None,
        }

    def _delivered_since(self, then: dict[str, Any]) -> Counter[int]:
        return Counter(self._last["filled"]) - Counter(then["filled"])


def _meaningless(pace: Pace) -> set[str]:
    if not pace.fed:
        return {*PIPELINE, PER_ACTOR, BY_ACTOR}
    names = set() if pace.actors else {"store_busy", "actors_working", PER_ACTOR, BY_ACTOR}
    if pace.dealt:
        names |= {"lag", "lag_max", "store_fill", "learner_waiting"}
    if pace.dealt or pace.tight:
        names.add("replay_ratio")
    return names


def as_array(metric: Any) -> Array:
    return np.asarray(metric.detach().cpu() if hasattr(metric, "detach") else metric)
