"""The driver's loop. It watches, evaluates and saves; samples never pass through it."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from ..actors.pace import Pace
from ..actors.trainer import Budget, Progress, Report
from ..envs import HeadraceError
from .crew import Crew
from .evaluation import Evaluator
from .folder import RunFolder
from .interrupt import deferred_interrupts
from .monitor import Monitor
from .options import Options

STRETCH_SECONDS = 0.5
EVALUATION_SHARE = 0.03
LOGGED_ROWS_PER_DOUBLING = 500
"""A long run logs less often, so that its history grows only with the logarithm of its length."""
DEFAULT_SECONDS, DEFAULT_SLOW_SECONDS, DEFAULT_TV = 60.0, 600.0, 0.02


@dataclass
class Loop:
    crew: Crew
    evaluator: Evaluator
    folder: RunFolder
    monitor: Monitor
    options: Options
    pace: Pace
    slow: bool
    progress: Progress
    facts: dict[str, Any]
    """What every checkpoint and summary of this launch repeats."""
    _figures: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.open_ended = self.options.steps is None and self.options.seconds is None
        default = (DEFAULT_SLOW_SECONDS if self.slow else DEFAULT_SECONDS) * self.open_ended
        self.budget = Budget(self.options.steps, self.options.seconds or default or None)
        self._logged, self._learner_waited, self._actors_waited = self.progress, 0.0, 0.0
        self._next_evaluation = 0.0

    def run(self) -> None:
        """Train to the budget's end and evaluate; or save, and raise what stopped the run."""
        self.crew.store.submit("open", self.pace, self.progress.steps)()
        with deferred_interrupts() as interrupts:
            try:
                self.crew.start(self.pace, self.budget)
                self._train(interrupts)
            except Exception:
                with suppress(Exception):  # the learner may be what failed
                    self._save("failed", self.crew.trainer.submit("state")())
                raise
            self.crew.store.submit("close")()
            state = self.crew.trainer.submit("state")()
            summary = self._save("interrupted", state)
            if interrupts and summary:
                self.monitor.say(f"Stopped at step {summary['steps']:,} and saved.")
        if not summary:
            raise HeadraceError(
                "The budget ended before the first update. Allow more time, or lower batch_size."
            )
        self._finish(state, summary)

    def _train(self, interrupts: list[int]) -> None:
        trainer, every = self.crew.trainer, self.options.evaluate_every
        saved_at = self.progress.train_seconds if self.progress.steps else -float("inf")
        advance = trainer.submit("advance", STRETCH_SECONDS, every)
        while True:
            before, report = self.progress, advance()
            self.progress = progress = report.progress
            converged = self.open_ended and self._figures.get("tv", 1.0) <= DEFAULT_TV
            done = self.budget.spent(progress) >= 1 or converged or bool(interrupts)
            timely = time.perf_counter() >= self._next_evaluation
            evaluate = progress.steps > before.steps and (
                progress.steps % every == 0 if every else timely
            )
            save = progress.train_seconds - saved_at >= self.options.checkpoint_seconds

            # Queue the requests first, so that the learner trains on while they are dealt with.
            weights = trainer.submit("averaged_weights") if evaluate and not done else None
            state = trainer.submit("state") if save and progress.steps and not done else None
            if done:
                self._last = report
                return
            advance = trainer.submit("advance", STRETCH_SECONDS, every)
            self._log(report, weights() if weights else None)
            if state:
                self._save("running", state())
                saved_at = progress.train_seconds

    def _log(self, report: Report, weights: Any) -> None:
        """Evaluate these weights, if any, and log a row if one is due."""
        now, then = report.progress, self._logged
        self._learner_waited += report.waited_seconds
        seconds = max(now.train_seconds - then.train_seconds, 1e-9)
        if weights is None and seconds < now.train_seconds / LOGGED_ROWS_PER_DOUBLING:
            return
        store = self.crew.store.submit("status")()
        actors_waited = store.pop("actors_waited_seconds")
        metrics = asdict(now) | report.metrics | store
        metrics |= {
            "samples_per_second": (now.samples - then.samples) / seconds,
            "updates_per_second": (metrics.pop("steps") - then.steps) / seconds,
            "states_per_second": (metrics.pop("states_visited") - then.states_visited) / seconds,
            "learner_waiting": min(1.0, self._learner_waited / seconds),
            "actors_waiting": min(
                1.0, (actors_waited - self._actors_waited) / seconds / len(self.crew.actors)
            ),
        }
        self._logged, self._learner_waited, self._actors_waited = now, 0.0, actors_waited
        figures = {}
        if weights is not None:
            began = time.perf_counter()
            figures = self.evaluator.during(weights, now.steps)
            pause = (time.perf_counter() - began) / EVALUATION_SHARE
            self._next_evaluation = began + max(pause, now.train_seconds / LOGGED_ROWS_PER_DOUBLING)
        numbers = self.monitor.log(now.steps, metrics | figures, self.budget.spent(now))
        self._figures = {
            name: numbers[name] for name in figures if name in numbers
        } or self._figures

    def _save(self, status: str, trainer: dict[str, Any]) -> dict[str, Any]:
        """Write a checkpoint and its summary, unless nothing has been learned."""
        if not trainer["progress"]["steps"]:
            return {}
        store = self.crew.store.submit("state")()
        summary = {
            "status": status,
            **trainer["progress"],
            **store["counts"],
            **self.facts["summary"],
        }
        summary |= self.evaluator.standing(trainer["learner"]) | {"failures": store["failures"]}
        self.folder.write_checkpoint(
            {"trainer": trainer, "store": store, "problem": self.facts["problem"]}
        )
        self.folder.write_summary(summary)
        return summary

    def _finish(self, state: dict[str, Any], summary: dict[str, Any]) -> None:
        weights = state["learner"]["average"]
        self._log(self._last, weights)
        estimates, figure = self.evaluator.final(weights, self.crew.actors, summary["scored"])
        self.monitor.picture(summary["steps"], figure)
        lists = {name: summary.pop(name) for name in ("best", "failures")}
        self.folder.write_summary(
            summary | self._figures | estimates | {"status": "finished"} | lists
        )
