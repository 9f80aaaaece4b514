"""`run` and `resume`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .arguments import Folder, Overrides, OwnConfig

NOT_CONVERGED = 3


def run(
    config: Annotated[str, Argument(metavar="CONFIG", help="A YAML file or a preset.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None, Option(help="The run folder. [default: a new one in runs/]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out, if any.")] = False,
) -> None:
    """Run a workflow. The exit status is 3 if its result cannot be trusted."""
    from ..config import read_config

    _train(read_config(config, overrides or []), out, resume)


def resume(folder: Folder, overrides: Overrides = None, config: OwnConfig = None) -> None:
    """Continue a run. Budgets are totals, so a finished run needs a larger one."""
    from ..api import saved_settings
    from ..config import override

    _train(override(saved_settings(folder, config), overrides or []), folder, resume=True)


def _train(config: dict[str, Any], out: Path | None, resume: bool) -> None:
    from ...envs import ConvergenceWarning
    from .. import api
    from ..kinds import parse

    workflow, options = parse(config)
    warnings.simplefilter("ignore", ConvergenceWarning)  # the report begins with it
    result = api.run(workflow, out=out, resume=resume, **options)
    print(result.report())
    if result.summary.get("warning"):
        raise typer.Exit(NOT_CONVERGED)
