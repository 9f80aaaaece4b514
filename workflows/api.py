"""`run`, `resume` and `load`."""

import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from ..actors.pace import Pace
from ..actors.trainer import Budget, Progress
from ..envs import InputError, check_env, survey
from .config import Config, code_in, describe, parse, read_config, with_code_from
from .continuity import identify, require_same_problem, require_same_settings
from .crew import Blueprint, assemble
from .evaluation import Evaluator
from .folder import CONFIG, RunFolder
from .gflownet import GFlowNet
from .options import Options
from .result import Result

PathLike = str | os.PathLike[str]


def run(
    workflow: GFlowNet, *, out: PathLike | None = None, resume: bool = False, **options: Any
) -> Result:
    """Train a workflow, keep it in the folder `out`, and return it.

    Without `out`, a new folder is made under `runs/`. A folder that holds a run is refused, unless
    `resume` is set: then that run goes on, and an empty folder starts a new one.

    `options` are `steps`, `seconds`, `seed`, `actors`, `device`, `address` and the other fields of
    `Options`. Ctrl-C saves the run before it raises `KeyboardInterrupt`.
    """
    _require_workflow(workflow)
    for name in options.keys() & type(workflow).model_fields:
        raise InputError(f"{name} is a setting of {type(workflow).__name__}(...), not of run(...).")
    checked = Options(**options)
    check_env(workflow.env, reward=False)
    evaluator = Evaluator(workflow, survey(workflow.env))
    name = type(workflow.env).__name__.lower()
    folder = RunFolder.fresh(name) if out is None else RunFolder(out)
    with folder.claimed(resume), _one_thread(checked.actors != 0 or workflow.network is None):
        _launch(workflow, checked, folder, evaluator)
    return Result(folder, workflow)


def resume(path: PathLike, workflow: GFlowNet | None = None, **options: Any) -> Result:
    """Continue the run in a folder, with its saved options except for those given.

    Budgets are totals, so a finished run needs a larger one. A run that uses your own code needs
    its `workflow` again, since code that a folder names is never imported.
    """
    config = RunFolder(path).config()
    saved = {key: value for key, value in config.items() if key in Options.model_fields}
    if options.keys() & {"steps", "seconds"}:
        saved.update(steps=None, seconds=None)
    return run(workflow or parse(saved_settings(path))[0], out=path, resume=True, **saved | options)


def load(path: PathLike, workflow: GFlowNet | None = None) -> Result:
    """Open a run, finished or not. A run with your own environment or network needs `workflow`."""
    folder = RunFolder(path)
    config = folder.config()
    if workflow is not None:
        _require_workflow(workflow)
        require_same_settings(config, describe(workflow, Options()))
        return Result(folder, workflow)
    needed = {key: config[key] for key in ("workflow", "env", "backward", "hidden", "network")}
    if config["env"]["type"] == "sequences":
        needed["env"] = {key: config["env"][key] for key in ("type", "alphabet", "length")}
        needed["env"]["reward"] = _reward_not_loaded
    _refuse_code(folder, needed)
    return Result(folder, parse(needed)[0])


def saved_settings(path: PathLike, config_file: str | None = None) -> Config:
    """A run's settings, with any code that they name taken from a file that the user chose."""
    folder = RunFolder(path)
    config = folder.config()
    if config_file is None:
        _refuse_code(folder, config)
        return config
    return with_code_from(read_config(config_file), config)


def _require_workflow(given: object) -> None:
    if not isinstance(given, GFlowNet):
        raise InputError(f"Expected a workflow, such as GFlowNet(env=...), not {given!r:.80}.")


def _refuse_code(folder: RunFolder, config: Config) -> None:
    """A folder may come from anyone, so its settings must not make us import anything."""
    if code := code_in(config):
        raise InputError(
            f"The run in {folder.path} uses your own code ({', '.join(code)}), which a run folder "
            "is not trusted to import. Pass the workflow again; or, if you do trust that code, add "
            f"--config {shlex.quote(str(folder.path / CONFIG))} to the command."
        )


@contextmanager
def _one_thread(wanted: bool) -> Iterator[None]:
    """More threads do little for a small network, and crawl when other processes want the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if wanted else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _reward_not_loaded(objects: Any) -> NoReturn:
    raise InputError("This run was loaded without its reward. Pass its workflow to load().")


def _launch(workflow: GFlowNet, options: Options, folder: RunFolder, evaluator: Evaluator) -> None:
    from .loop import Loop  # with TensorBoard, which `load` has no need of
    from .monitor import monitoring

    began, shape = time.perf_counter(), evaluator.shape
    config, problem = describe(workflow, options), identify(workflow.env, shape)
    saved = folder.checkpoint() if folder.holds_run else None
    progress = Progress(**saved["trainer"]["progress"]) if saved else Progress()
    if saved:
        require_same_settings(folder.config(), config)
        require_same_problem(saved["problem"], problem)
        summary, spent = folder.summary(), Budget(options.steps, options.seconds).spent(progress)
        finished = (summary.get("status"), summary.get("steps")) == ("finished", progress.steps)
        if finished and not 0 < spent < 1:
            if not options.quiet:
                print(f"{folder.path} is finished; to go on, set a larger budget.", file=sys.stderr)
            return

    blueprint = Blueprint(workflow, shape, options.seed, progress.steps)
    with assemble(blueprint, options) as crew:
        evaluator.enumerate_states()  # while the actors start
        crew.ready()
        actors = 0 if options.actors == 0 else len(crew.actors)
        timed = bool(actors) or options.steps is None
        slow = evaluator.measure_reward(crew.actors, timed)
        problem["log_rewards"] = evaluator.exact and evaluator.exact.some_log_rewards()
        if saved:
            require_same_problem(saved["problem"], problem)
            crew.trainer.submit("restore", saved["trainer"])()
            crew.store.submit("restore", saved["store"])()
        batch_size, replay = workflow.batching(shape, slow)
        pace = Pace(batch_size, workflow.max_lag, replay, actors, timed)
        folder.write_config(config)
        with monitoring(folder, progress.steps, options.quiet) as monitor:
            if about := workflow.env.about():
                monitor.say(about)
            objective = config["objective"] or workflow.objective_kind(shape)
            used = {"objective": objective, "batch_size": batch_size, "replay": replay}
            used |= {"actors": actors, "device": crew.device}
            monitor.say(
                f"Training into {folder.path}: " + ", ".join(f"{k} {v}" for k, v in used.items())
            )
            used["startup_seconds"] = time.perf_counter() - began
            Loop(crew, evaluator, folder, monitor, options, progress, problem, used).run(pace, slow)
