"""`run`, `resume` and `load`."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, overload

import torch

from ..envs import ConvergenceWarning, InputError
from .config import Config, code_in, read_config, with_code_from
from .continuity import require_same_settings
from .density.result import EnergyResult, LikelihoodResult
from .density.settings import ContrastiveDivergence, Likelihood
from .folder import CONFIG, RunFolder
from .gflownet.result import GFlowNetResult
from .gflownet.settings import GFlowNet
from .kinds import describe, kind_in, kind_of, parse
from .mcmc.result import MCMCResult
from .mcmc.settings import MCMC
from .options import Options
from .result import Result
from .workflow import Supervisor, Workflow

PathLike = str | os.PathLike[str]


@overload
def run(
    workflow: GFlowNet, *, out: PathLike | None = None, resume: bool = False, **options: Any
) -> GFlowNetResult: ...
@overload
def run(
    workflow: MCMC, *, out: PathLike | None = None, resume: bool = False, **options: Any
) -> MCMCResult: ...
@overload
def run(
    workflow: Likelihood, *, out: PathLike | None = None, resume: bool = False, **options: Any
) -> LikelihoodResult: ...
@overload
def run(
    workflow: ContrastiveDivergence,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    **options: Any,
) -> EnergyResult: ...
def run(
    workflow: Workflow, *, out: PathLike | None = None, resume: bool = False, **options: Any
) -> Any:
    """Run a workflow, keep it in the folder `out`, and return it.

    `out` may be a URL, such as `s3://bucket/run`; without it, a new folder is made under `runs/`.
    A folder that holds a run is refused, unless `resume` is set: then that run goes on, and an
    empty folder starts a new one.

    `options` are `steps`, `seconds`, `seed`, `actors`, `device`, `address` and the other fields of
    `Options`. Ctrl-C saves the run before it raises `KeyboardInterrupt`.
    """
    kind, checked = kind_of(workflow), check_options(workflow, options)
    supervisor = kind.supervisor(workflow, checked)
    folder = RunFolder.fresh(supervisor.name) if out is None else RunFolder(out)
    train(workflow, checked, supervisor, folder, resume)
    return with_warning(kind.result(folder, workflow))


def check_options(workflow: Workflow, options: dict[str, Any], call: str = "run(...)") -> Options:
    for name in options.keys() & kind_of(workflow).workflow.model_fields:
        raise InputError(f"{name} is a setting of {type(workflow).__name__}(...), not of {call}.")
    return Options(**options)


def train(
    workflow: Workflow, options: Options, supervisor: Supervisor, folder: RunFolder, resume: bool
) -> None:
    from .launch import launch  # with TensorBoard, which `load` has no need of

    with folder.claimed(resume), _one_thread(supervisor.one_thread):
        launch(workflow, options, folder, supervisor)


def with_warning(result: Result) -> Result:
    """Tells the caller's caller if the result cannot be trusted."""
    if warning := result.summary.get("warning"):
        warnings.warn(f"{result.path}: {warning}", ConvergenceWarning, stacklevel=3)
    return result


def resume(path: PathLike, workflow: Workflow | None = None, **options: Any) -> Any:
    """Continue the run in a folder, with its saved options except for those given.

    Budgets are totals, so a finished run needs a larger one. A run that uses your own code needs
    its `workflow` again, since code that a folder names is never imported.
    """
    config = RunFolder(path).config()
    saved = {key: value for key, value in config.items() if key in Options.model_fields}
    if options.keys() & {"steps", "seconds"}:
        saved.update(steps=None, seconds=None)
    given: Any = workflow or parse(saved_settings(path))[0]
    return run(given, out=path, resume=True, **saved | options)


def load(path: PathLike, workflow: Workflow | None = None) -> Any:
    """Open a run, finished or not. A run with your own environment or network needs `workflow`."""
    folder = RunFolder(path)
    config = folder.config()
    result = kind_in(config).result
    if workflow is not None:
        given = describe(workflow, Options())
        require_same_settings(workflow.fixed, config, given)
    elif needed := result.settings_to_open(config):
        _refuse_code(folder, needed)
        workflow = parse(needed)[0]
    return result(folder, workflow)


def saved_settings(path: PathLike, config_file: str | None = None) -> Config:
    """A run's settings, with any code that they name taken from a file that the user chose."""
    folder = RunFolder(path)
    config = folder.config()
    if config_file is None:
        _refuse_code(folder, config)
        return config
    if isinstance(folder.place, str) and config_file == folder.locate(CONFIG):
        return config
    return with_code_from(read_config(config_file), config)


def _refuse_code(folder: RunFolder, config: Config) -> None:
    """A folder may come from anyone, so its settings must not make us import anything."""
    if code := code_in(config):
        raise InputError(
            f"The run in {folder} uses your own code ({', '.join(code)}), which a run folder "
            "is not trusted to import. Pass the workflow again; or, if you do trust that code, add"
            f"{folder.config_option()} to the command."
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
