"""The driver's loop. It watches, evaluates and saves; samples never pass through it."""

import math
import shlex
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..actors.pace import Pace
from ..actors.trainer import Budget, Progress, Report
from ..envs import HeadraceError
from ..models.weights import Weights
from .crew import Crew
from .evaluation import Evaluator
from .folder import RunFolder
from .interrupt import deferred_interrupts
from .meter import Meter
from .monitor import Monitor
from .options import Options

STRETCH_SECONDS = 0.5
EVALUATION_SHARE = 0.03
ROW_SPACING = 1 / 500
"""Logged rows are at least this share of the run so far apart, so a long history stays small."""
DEFAULT_SECONDS, DEFAULT_SLOW_SECONDS, DEFAULT_TV = 60.0, 600.0, 0.02


@dataclass
class Loop:
    crew: Crew
    evaluator: Evaluator
    folder: RunFolder
    monitor: Monitor
    options: Options
    progress: Progress
    problem: dict[str, Any]
    """Identifies the problem in each checkpoint."""
    setup: dict[str, Any]
    """What this launch chose, for the summary."""

    def run(self, pace: Pace, slow: bool) -> None:
        """Train to the budget's end and evaluate; or save, and raise what stopped the run."""
        self._budget, self._good_tv = Budget(self.options.steps, self.options.seconds), -math.inf
        if self._budget == Budget():
            self._budget = Budget(seconds=DEFAULT_SLOW_SECONDS if slow else DEFAULT_SECONDS)
            self._good_tv = DEFAULT_TV
        self._meter, self._next_evaluation = Meter(self.progress), 0.0
        self._figures: dict[str, float] = {}

        self.crew.store.submit("open", pace, self.progress.steps)()
        with deferred_interrupts() as interrupts:
            try:
                self.crew.start(pace, self._budget)
                report = self._train(interrupts)
                self.crew.store.submit("close")()
                state = self.crew.trainer.submit("state")()
                summary = self._save("interrupted", state)
            except Exception:
                with suppress(Exception):  # the learner may be what failed
                    self._save("failed", self.crew.trainer.submit("state")())
                raise
            if interrupts and summary:
                command = f"headrace resume {shlex.quote(str(self.folder.path))}"
                self.monitor.say(f"Saved at step {summary['steps']:,}. To go on: {command}")
        if not summary:
            raise HeadraceError("Time ran out before the first update. Allow more seconds.")
        if not summary["best"]:
            self.folder.write_summary(summary | {"status": "failed"})
            raise HeadraceError(
                f"All {summary['samples']:,} samples had a reward of 0, so nothing was learned. "
                "Give near misses a small reward, to lead the sampler to the good objects."
            )
        self._finish(report, state["learner"]["average"], summary)

    def _train(self, interrupts: list[int]) -> Report:
        """Returns the last stretch's report, which is not yet logged."""
        trainer, every = self.crew.trainer, self.options.evaluate_every
        saved_at = self.progress.train_seconds if self.progress.steps else -math.inf
        advance = trainer.submit("advance", STRETCH_SECONDS, every)
        while True:
            report: Report = advance()
            now, moved = report.progress, report.progress.steps > self.progress.steps
            self.progress = now
            good_enough = self._figures.get("tv", math.inf) <= self._good_tv
            if interrupts or good_enough or self._budget.spent(now) >= 1:
                return report

            # Queue every request first, so that the learner trains on while they are dealt with.
            due = now.steps % every == 0 if every else now.train_seconds >= self._next_evaluation
            weights = trainer.submit("averaged_weights") if due and moved else None
            stale = now.train_seconds - saved_at >= self.options.checkpoint_seconds
            state = trainer.submit("state") if stale and moved else None
            advance = trainer.submit("advance", STRETCH_SECONDS, every)
            if state:
                self._save("running", state())
                saved_at = now.train_seconds
            if weights or self._meter.seconds_since_reading(now) >= ROW_SPACING * now.train_seconds:
                self._log(report, weights() if weights else None)

    def _log(self, report: Report, weights: Weights | None) -> None:
        """One row of metrics, with an evaluation if there are weights to evaluate."""
        now = report.progress
        metrics = self._meter.read(report, self.crew.store.submit("status")())
        if weights is None:
            self.monitor.log(now.steps, metrics, self._budget.spent(now))
            return
        began = time.perf_counter()
        figures = self.evaluator.during(weights, now.steps)
        pause = (cost := time.perf_counter() - began) / EVALUATION_SHARE
        if cost < STRETCH_SECONDS:  # figures move fastest early on, and this stalls nothing
            pause = min(pause, 2 * now.train_seconds)
        self._next_evaluation = now.train_seconds + max(pause, ROW_SPACING * now.train_seconds)
        numbers = self.monitor.log(now.steps, metrics | figures, self._budget.spent(now))
        self._figures = {name: numbers[name] for name in figures if name in numbers}

    def _save(self, status: str, trainer: dict[str, Any]) -> dict[str, Any]:
        """Write a checkpoint and its summary, unless nothing has been learned."""
        if not trainer["progress"]["steps"]:
            return {}
        store = self.crew.store.submit("state")()
        self.folder.write_checkpoint({"trainer": trainer, "store": store, "problem": self.problem})
        summary = {"status": status, **trainer["progress"], **store["counts"], **self.setup}
        summary |= self.evaluator.standing(trainer["learner"], summary["samples"])
        summary["failures"] = store["failures"]
        self.folder.write_summary(summary)
        return summary

    def _finish(self, report: Report, weights: Weights, summary: dict[str, Any]) -> None:
        self._log(report, weights)
        estimates, figure = self.evaluator.final(weights, self.crew.actors, summary["scored"])
        self.monitor.picture(summary["steps"], figure)
        long_lists = {name: summary.pop(name) for name in ("best", "failures")}
        summary |= {"status": "finished"} | self._figures | estimates | long_lists
        self.folder.write_summary(summary)
