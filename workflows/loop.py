"""The driver's loop. It watches, evaluates and saves; samples never pass through it."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..actors.trainer import Progress, Report
from ..envs import HeadraceError
from .crew import Crew
from .folder import RunFolder
from .interrupt import deferred_interrupts
from .meter import Meter
from .monitor import Monitor
from .options import Options
from .workflow import Setup, Supervisor

STRETCH_SECONDS = 0.5
ROW_SPACING = 1 / 500
"""Logged rows are at least this share of the run so far apart, so a long history stays small."""


@dataclass
class Loop:
    crew: Crew
    supervisor: Supervisor
    folder: RunFolder
    monitor: Monitor
    options: Options
    setup: Setup
    used: dict[str, Any]
    """What this launch chose, for the summary."""
    progress: Progress

    def run(self) -> None:
        """Work to the budget's end and evaluate; or save, and raise what stopped the run."""
        self._meter, self._next_evaluation = Meter(self.progress), 0.0
        crew, trainer = self.crew, self.crew.trainer
        crew.store.submit("open", self.setup.pace, self.progress.updates)()
        with deferred_interrupts() as interrupts:
            try:
                crew.start(self.setup.pace, self.setup.budget)
                self._train(interrupts)
                crew.store.submit("close")()
                checkpoint, summary = self._save("interrupted", trainer.submit("state")())
            except Exception:
                with suppress(Exception):  # the learner may be what failed
                    self._save("failed", trainer.submit("state")())
                raise
            if interrupts and summary:
                how = f"call resume(), or run: {self.folder.resume_command()}"
                self.monitor.say(f"Saved at step {summary['steps']:,}. To go on, {how}")
        if not self.progress.steps:
            raise HeadraceError("Time ran out before the first step. Allow more seconds.")
        try:
            self.monitor.say(self.supervisor.display.closing)
            summary, pictures = self.supervisor.final(crew, checkpoint, summary)
        except HeadraceError:
            self.folder.write_summary(summary | {"status": "failed"})
            raise
        for name, figure in pictures.items():
            self.monitor.picture(name, self.progress.updates, figure)
        self.folder.write_summary(summary | {"status": "finished"})

    def _train(self, interrupts: list[int]) -> None:
        trainer, every = self.crew.trainer, self.options.evaluate_every
        saved_at = self.progress.train_seconds if self.progress.updates else -math.inf
        advance = trainer.submit("advance", STRETCH_SECONDS, every)
        while True:
            report: Report = advance()
            now, moved = report.progress, report.progress.updates > self.progress.updates
            self.progress = now
            if interrupts:
                return
            spent = report.spent >= 1
            if spent or self.supervisor.is_done():
                # The learner has moved on since it was last judged, and now waits.
                self._log(report, trainer.submit("preview")())
                if spent or self.supervisor.is_done():
                    return
                advance = trainer.submit("advance", STRETCH_SECONDS, every)
                continue

            # Queue every request first, so that the learner works on while they are dealt with.
            due = now.updates % every == 0 if every else now.train_seconds >= self._next_evaluation
            preview = trainer.submit("preview") if due and moved else None
            stale = now.train_seconds - saved_at >= self.options.checkpoint_seconds
            state = trainer.submit("state") if stale and moved else None
            advance = trainer.submit("advance", STRETCH_SECONDS, every)
            if state:
                self._save("running", state())
                saved_at = now.train_seconds
            if preview or self._meter.seconds_since_reading(now) > ROW_SPACING * now.train_seconds:
                self._log(report, preview() if preview else None)

    def _log(self, report: Report, preview: Any) -> None:
        """One row of metrics, with an evaluation if there is something to evaluate."""
        now = report.progress
        metrics = self._meter.read(report, self.crew.store.submit("status")())
        if preview is not None:
            began = time.perf_counter()
            metrics |= self.supervisor.during(preview, now.updates)
            pause = (cost := time.perf_counter() - began) / self.setup.evaluation_share
            if cost < STRETCH_SECONDS:  # figures move fastest early on, and this stalls nothing
                pause = min(pause, 2 * now.train_seconds)
            self._next_evaluation = now.train_seconds + max(pause, ROW_SPACING * now.train_seconds)
        self.monitor.log(now.updates, metrics, report.spent)

    def _save(self, status: str, trainer: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Write a checkpoint and its summary, unless nothing has been learned."""
        if not trainer["progress"]["updates"]:
            return {}, {}
        store = self.crew.store.submit("state")()
        checkpoint = {"trainer": trainer, "store": store, "problem": self.supervisor.problem}
        self.folder.write_checkpoint(checkpoint)
        progress = {
            k: trainer["progress"][k] for k in ("steps", "updates", "train_seconds", "samples")
        }
        summary = {
            "status": status,
            **progress,
            **self.used,
            **self.supervisor.standing(checkpoint),
        }
        self.folder.write_summary(summary)
        return checkpoint, summary
