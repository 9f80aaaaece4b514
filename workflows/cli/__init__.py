"""The `headrace` command. Each command imports what it needs, so that help is quick."""

import sys

import typer

from . import dashboard, jobs, results, sweeps, training
from .arguments import TAKES_SETTINGS

app = typer.Typer(
    help="Train and run samplers on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command(**TAKES_SETTINGS)(training.run)
app.command(**TAKES_SETTINGS)(training.resume)
app.command(**TAKES_SETTINGS)(sweeps.sweep)
app.command()(results.sample)
app.command()(results.score)
app.command()(results.export)
app.command()(dashboard.dashboard)
app.command(**TAKES_SETTINGS)(jobs.submit)
app.command()(jobs.job)


def main() -> None:
    """Run the command line. A mistake in the input gets a message, not a traceback."""
    try:
        app()
    except Exception as error:
        from ...envs import HeadraceError

        if not isinstance(error, HeadraceError | OSError):
            raise
        sys.exit(f"Error: {error}")
