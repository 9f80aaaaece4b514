"""The driver's loop. It watches, evaluates and saves; samples never pass through it."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..actors.peer import Lost
from ..actors.trainer import Progress, Report
from ..envs import HeadraceError
from .bottleneck import bottleneck
from .crew import Crew
from .folder import RunFolder
from .interrupt import deferred_interrupts
from .meter import Meter
from .monitor import Monitor
from .options import Options
from .workflow import Setup, Supervisor

STRETCH_SECONDS, READING_SECONDS = 0.5, 2.0
ROW_SPACING = 1 / 500
"""Logged rows are at least this share of the run so far apart, so a long history stays small."""
TELLING_SECONDS, DIAGNOSIS_SECONDS = 1.5, 20.0
"""After which the summary names the bottleneck, and the terminal does."""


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
    saved: dict[str, Any]
    """The checkpoint to start from, if any. It is emptied once there is a newer one."""

    def run(self) -> None:
        """Work to the budget's end and evaluate; or save, and raise what stopped the run."""
        self.progress, self._counts, self._diagnosed = Progress(), dict[str, int](), False
        self._meter = Meter(self.setup.pace, self.progress)
        self._saved_at = math.inf if self.saved else -math.inf
        with deferred_interrupts() as self._interrupts:
            checkpoint, summary = self._work_and_save()
            if self._interrupts and summary:
                how = f"call resume(), or run: {self.folder.resume_command()}"
                self.monitor.say(f"Saved at step {summary['steps']:,}. To go on, {how}")
        if not self.progress.steps:
            raise HeadraceError("Time ran out before the first step. Allow more seconds.")
        try:
            self.monitor.say(self.supervisor.display.closing)
            summary, pictures = self.supervisor.final(self.crew, checkpoint, summary)
        except HeadraceError:
            self._conclude(summary, "failed")
            raise
        for name, figure in pictures.items():
            self.monitor.picture(name, self.progress.updates, figure)
        self._conclude(summary, "finished")

    def _conclude(self, summary: dict[str, Any], status: str) -> None:
        self.folder.write_summary(summary | self.crew.losses.summary() | {"status": status})

    def _work_and_save(self) -> tuple[dict[str, Any], dict[str, Any]]:
        try:
            while True:
                with suppress(Lost):  # the crew raises something else once that is too often
                    self._start()
                    self._train()
                    self.crew.close()
                    saved = self._save("interrupted", self.crew.trainer.submit("state")())
                    self.crew.finish(self._stop_if_asked)
                    return saved
        except Exception:
            status = "interrupted" if self._interrupts else "failed"
            self.crew.give_up()
            with suppress(Exception):  # the learner or the disk may be what failed
                self._save(status, self.crew.trainer.submit("state")())
            if (summary := self.folder.summary()).get("status") == "running":
                with suppress(Exception):
                    self._conclude(summary, status)
            if not self._interrupts:
                raise
            return {}, summary

    def _start(self) -> None:
        """Roles that are new begin from the last checkpoint, and the others go on."""
        saved = self.saved or (self.folder.checkpoint() if self.folder.holds_run else {})
        if saved and self._counts:
            saved["store"]["counts"] = self._counts
        self.progress = self.crew.start(
            self.setup.pace, self.setup.budget, saved, self._stop_if_asked
        )
        self.monitor.rewind(self.progress.updates)
        self._meter = Meter(self.setup.pace, self.progress)
        self._next_evaluation = self._next_row = 0.0

    def _stop_if_asked(self) -> None:
        if self._interrupts:
            raise InterruptedError

    def _train(self) -> None:
        trainer, every = self.crew.trainer, self.options.evaluate_every
        self._saved_at = min(self._saved_at, self.progress.train_seconds)
        advance = trainer.submit("advance", STRETCH_SECONDS, every)
        while True:
            report: Report = advance()
            now, moved = report.progress, report.progress.updates > self.progress.updates
            self.progress = now
            self._stop_if_asked()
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
            stale = now.train_seconds - self._saved_at >= self.options.checkpoint_seconds
            state = trainer.submit("state") if stale and moved else None
            advance = trainer.submit("advance", STRETCH_SECONDS, every)
            if state:
                self._save("running", state())
                self._saved_at = now.train_seconds
            spacing = min(ROW_SPACING * now.train_seconds, READING_SECONDS)
            if preview or self._meter.seconds_since_reading(now) > spacing:
                self._log(report, preview() if preview else None)

    def _log(self, report: Report, preview: Any) -> None:
        """One row of metrics, with an evaluation if there is something to evaluate."""
        now, status = report.progress, self.crew.store.submit("status")()
        self._counts = {name: status[name] for name in ("scored", "dropped", "failed")}
        metrics = self._meter.read(report, status) | {"restarts": self.crew.losses.count}
        if preview is not None:
            began = time.perf_counter()
            metrics |= self.supervisor.during(preview, now.updates)
            pause = (cost := time.perf_counter() - began) / self.setup.evaluation_share
            if cost < STRETCH_SECONDS:  # figures move fastest early on, and this stalls nothing
                pause = min(pause, 2 * now.train_seconds)
            self._next_evaluation = now.train_seconds + max(pause, ROW_SPACING * now.train_seconds)
        if kept := preview is not None or now.train_seconds >= self._next_row:
            self._next_row = (1 + ROW_SPACING) * now.train_seconds
        self.monitor.log(now.updates, metrics, report.spent, kept)
        if not self._diagnosed and self._meter.overall()["seconds"] > DIAGNOSIS_SECONDS:
            self._diagnosed = True
            self.monitor.say(f"The bottleneck is the {self._bottleneck()}")

    def _bottleneck(self) -> str | None:
        figures = self._meter.overall()
        known = figures["seconds"] >= TELLING_SECONDS
        return bottleneck(self.setup.pace, self.crew.device, figures) if known else None

    def _save(self, status: str, trainer: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Write a checkpoint and its summary, unless nothing has been learned."""
        if not trainer["progress"]["updates"]:
            return {}, {}
        store = self.crew.store.submit("state")()
        checkpoint = {"trainer": trainer, "store": store, "problem": self.supervisor.problem}
        self.folder.write_checkpoint(checkpoint)
        self.saved.clear()
        self.crew.losses.note_checkpoint()
        progress = {
            k: trainer["progress"][k] for k in ("steps", "updates", "train_seconds", "samples")
        }
        summary = {
            "status": status,
            **progress,
            **self.used,
            "actors": self.crew.size,
            "bottleneck": self._bottleneck(),
            **self.crew.losses.summary(),
            **self.supervisor.standing(checkpoint),
        }
        self.folder.write_summary(summary)
        return checkpoint, summary
