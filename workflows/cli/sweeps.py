"""`sweep`."""

from typing import Annotated

import typer
from typer import Argument, Option

from .arguments import Overrides
from .training import NOT_CONVERGED

HOW_TO_LIST = "To sweep a setting, repeat it: lr=0.001 lr=0.01. A comma makes one value."


def sweep(
    config: Annotated[str, Argument(metavar="CONFIG", help="A YAML file or a preset.")],
    overrides: Overrides = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Holds the trials. [default: a new one in runs/]")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the sweep in --out, if any.")
    ] = False,
) -> None:
    """Run a grid or random search over settings and seeds.

    A key that is repeated is swept, as in lr=0.001 lr=0.01. seeds=N runs each point N times.
    samples=N draws N points at random, and allows ranges: uniform:0..1, log:1e-4..1e-2, int:1..10.

    The exit status is 1 if a trial failed, and 3 if one's result cannot be trusted.
    """
    from ...envs import InputError
    from ..sweeps.api import conduct
    from ..sweeps.config import read_search

    try:
        result = conduct(*read_search(config, overrides or []), out, resume)
    except InputError as error:
        listed = (text.partition("=")[0] for text in overrides or [] if "," in text)
        if any(f"{key.rpartition('.')[2]}{end}" in str(error) for key in listed for end in "=:"):
            raise InputError(f"{error}\n{HOW_TO_LIST}") from None
        raise
    print(result.report())
    if result.failed:
        raise typer.Exit(1)
    if any(trial.status != "finished" for trial in result.trials):
        raise typer.Exit(NOT_CONVERGED)
