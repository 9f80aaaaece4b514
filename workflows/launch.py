"""Starts a run in a folder that has been claimed, or takes it up from its checkpoint."""

import time
from dataclasses import asdict
from typing import Any

from ..actors.trainer import Budget, Progress
from ..envs import InputError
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
    saved, progress = folder.checkpoint() if folder.holds_run else {}, Progress()
    summary = folder.summary()
    if saved:
        require_same_settings(workflow.fixed, folder.config(), config)
        supervisor.require_same(saved["problem"])
        progress = Progress(**saved["trainer"]["progress"])
        if _is_finished(summary, options, saved["trainer"]):
            options.say(f"{folder} is finished; to go on, set a larger budget.")
            return

    blueprint = Blueprint(str(folder), supervisor.roles, options.seed, progress.updates)
    with assemble(blueprint, options) as crew:
        setup = supervisor.begin(crew, saved or None, summary)
        if setup.pace.batch_size < options.learners:
            raise InputError(
                f"A batch of {setup.pace.batch_size} cannot be divided among {options.learners} "
                "learners. Raise batch_size."
            )
        crew.losses.continue_from(summary if saved else {})
        folder.write_config(config)
        with monitoring(folder, supervisor.display, crew.export, options.quiet) as monitor:
            if setup.about:
                monitor.say(setup.about)
            used = setup.chosen | {"actors": crew.size, "learners": options.learners}
            used["device"] = crew.device
            monitor.say(f"Running in {folder}: " + ", ".join(f"{k} {v}" for k, v in used.items()))
            used["startup_seconds"] = time.perf_counter() - began
            Loop(crew, supervisor, folder, monitor, options, setup, used, saved).run()


def _is_finished(summary: dict[str, Any], options: Options, trainer: dict[str, Any]) -> bool:
    progress, budget = Progress(**trainer["progress"]), Budget(options.steps, options.seconds)
    ended = (summary.get("status"), summary.get("updates")) == ("finished", progress.updates)
    spent = budget.spent(progress) >= 1 or trainer["stopped"] == asdict(budget)
    return ended and (spent or options.open_ended)
