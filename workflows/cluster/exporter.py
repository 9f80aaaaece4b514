"""Hands a run's metrics to Ray, which serves them to Prometheus as `ray_headrace_<name>`."""

from functools import cache
from typing import Any, Self

from ray.util.metrics import Gauge

from ..metrics import BY_ACTOR, FLOW, METRICS


class Exporter:
    def __init__(self, run: str) -> None:
        self._run, self._latest = run, dict[str, Any]()

    def __call__(self, latest: dict[str, Any]) -> None:
        self._latest = latest
        for name in latest.keys() & METRICS:
            _gauge(name).set(latest[name], {"run": self._run})
        for actor, rate in latest.get(BY_ACTOR, {}).items():
            _gauge(BY_ACTOR).set(rate, {"run": self._run, "actor": str(actor)})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """A process that outlives its run must not go on showing the run at work."""
        stopped: dict[str, Any] = dict.fromkeys((self._latest.keys() & FLOW) - {"restarts"}, 0)
        self(stopped | {BY_ACTOR: dict.fromkeys(self._latest.get(BY_ACTOR, ()), 0)})


@cache
def _gauge(name: str) -> Gauge:
    if name == BY_ACTOR:
        return Gauge(f"headrace_{name}", "Samples per second, by actor", ("run", "actor"))
    return Gauge(f"headrace_{name}", METRICS[name].meaning, ("run",))
