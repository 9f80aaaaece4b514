"""`run` and `resume`."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import typer

from .arguments import ConfigFile, Folder, Out, Overrides, OwnConfig, Resume

if TYPE_CHECKING:
    from ..result import Result

NOT_CONVERGED = 3


def run(
    config: ConfigFile, overrides: Overrides = None, out: Out = None, resume: Resume = False
) -> None:
    """Run a workflow. The exit status is 3 if its result cannot be trusted."""
    from ..config import read_config

    _train(read_config(config, overrides or []), out, resume)


def resume(folder: Folder, overrides: Overrides = None, config: OwnConfig = None) -> None:
    """Continue a run. Budgets are totals, so a finished run needs a larger one."""
    from ..api import saved_settings
    from ..config import override

    _train(override(saved_settings(folder, config), overrides or []), folder, resume=True)


def _train(config: dict[str, Any], out: str | None, resume: bool) -> None:
    from .. import api
    from ..kinds import parse

    workflow, options = parse(config)
    conclude(lambda: api.run(workflow, out=out, resume=resume, **options))


def conclude(finish: Callable[[], "Result"]) -> None:
    """Wait for a result, report it, and say by the exit status whether it can be trusted."""
    from ...envs import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)  # the report begins with it
    result = finish()
    print(result.report())
    if result.summary.get("warning"):
        raise typer.Exit(NOT_CONVERGED)
