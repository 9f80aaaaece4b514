"""Starts a run in a folder that has been claimed, or takes it up from its checkpoint."""

import sys
import time

from ..actors.trainer import Budget, Progress
from .continuity import require_same_settings
from .crew import Blueprint, assemble
from .folder import RunFolder
from .kinds import describe
from .loop import Loop
from .monitor import monitoring
from .options import Options
from .workflow import Supervisor, Workflow


def launch(workflow: Workflow, options: Options, folder: RunFolder, supervisor: Supervisor) -> None:
    began, config = time.perf_counter(), describe(workflow, options)
    saved, progress = folder.checkpoint() if folder.holds_run else None, Progress()
    if saved:
        require_same_settings(workflow.fixed, folder.config(), config)
        supervisor.require_same(saved["problem"])
        progress = Progress(**saved["trainer"]["progress"])
        if _is_finished(folder, options, progress):
            if not options.quiet:
                print(f"{folder.path} is finished; to go on, set a larger budget.", file=sys.stderr)
            return

    with assemble(Blueprint(supervisor.roles, options.seed, progress.updates), options) as crew:
        setup = supervisor.begin(crew, saved, folder.summary())
        if saved:
            crew.trainer.submit("restore", saved["trainer"])()
            crew.store.submit("restore", saved["store"])()
            progress, saved = Progress(**saved["trainer"]["progress"]), None
        folder.write_config(config)
        with monitoring(folder, supervisor.display, progress.updates, options.quiet) as monitor:
            if setup.about:
                monitor.say(setup.about)
            used = setup.chosen | {"actors": setup.pace.actors, "device": crew.device}
            monitor.say(
                f"Running in {folder.path}: " + ", ".join(f"{k} {v}" for k, v in used.items())
            )
            used["startup_seconds"] = time.perf_counter() - began
            Loop(crew, supervisor, folder, monitor, options, setup, used, progress).run()


def _is_finished(folder: RunFolder, options: Options, progress: Progress) -> bool:
    summary, budget = folder.summary(), Budget(options.steps, options.seconds)
    ended = (summary.get("status"), summary.get("updates")) == ("finished", progress.updates)
    before = folder.config()
    if (
        ended
        and summary.get("stopped_early")
        and budget == Budget(before["steps"], before["seconds"])
    ):
        return True
    return ended and (budget == Budget() or budget.spent(progress) >= 1)
