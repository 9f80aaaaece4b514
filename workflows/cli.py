"""The `headrace` command. Each command imports what it needs, so that help is quick."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from typer import Argument, Option
from typer.core import TyperCommand

if TYPE_CHECKING:
    from .result import Result

NOT_CONVERGED = 3
NOT_CSV = (".npy", ".npz", ".parquet", ".png", ".jpg", ".xlsx", ".json", ".gz", ".tsv", ".nc")

app = typer.Typer(
    help="Train and run samplers on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as seconds=20.")
]
OwnConfig = Annotated[
    str | None,
    Option("--config", metavar="FILE", help="The run's YAML, if it names your own code."),
]
Output = Annotated[Path | None, Option("--output", "-o", help="A new CSV file. [default: stdout]")]
Force = Annotated[bool, Option("--force", help="Replace the output file if it exists.")]


class WithSettings(TyperCommand):
    """Lists every setting in the command's help."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from .config import PRESETS
        from .reference import SECTIONS, rows

        with formatter.section("Presets"):
            about = (path.read_text().partition("\n")[0].lstrip("# ") for path in PRESETS.values())
            formatter.write_dl(list(zip(PRESETS, about, strict=True)))
        for title, settings in SECTIONS.items():
            with formatter.section(title.replace("`", "")):
                formatter.write_dl(
                    [
                        (name, f"{meaning} [{default}]" if default else meaning)
                        for name, default, meaning in rows(settings)
                    ]
                )


TAKES_SETTINGS: dict[str, Any] = {
    "cls": WithSettings,
    "context_settings": {"ignore_unknown_options": True},
}


@app.command(**TAKES_SETTINGS)
def run(
    config: Annotated[str, Argument(metavar="CONFIG", help="A YAML file or a preset.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None, Option(help="The run folder. [default: a new one in runs/]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out, if any.")] = False,
) -> None:
    """Run a workflow. The exit status is 3 if its result cannot be trusted."""
    from .config import read_config

    _train(read_config(config, overrides or []), out, resume)


@app.command(**TAKES_SETTINGS)
def resume(folder: Folder, overrides: Overrides = None, config: OwnConfig = None) -> None:
    """Continue a run. Budgets are totals, so a finished run needs a larger one."""
    from .api import saved_settings
    from .config import override

    _train(override(saved_settings(folder, config), overrides or []), folder, resume=True)


@app.command()
def sample(
    folder: Folder,
    n: Annotated[int, Option("-n", min=1, help="How many objects.")] = 10,
    output: Output = None,
    seed: Annotated[int | None, Option(min=0, help="Repeats a sample.")] = None,
    config: OwnConfig = None,
    force: Force = False,
) -> None:
    """Draw objects from a run, as CSV."""
    with _writing(output, force) as file:
        _open(folder, config).write_samples(file, n, seed)


@app.command()
def score(
    folder: Folder,
    file: Annotated[Path, Argument(metavar="FILE", help="A table of objects.")],
    column: Annotated[
        list[str] | None, Option(help="The objects' column; repeat for rows.")
    ] = None,
    output: Output = None,
    config: OwnConfig = None,
    force: Force = False,
) -> None:
    """Give each object in a file its log-probability under a trained run, as CSV."""
    with _writing(output, force) as target:
        columns = [int(name) if name.isdecimal() else name for name in column or []]
        _open(folder, config).write_scores(target, file, columns)


@app.command()
def export(
    folder: Folder,
    output: Annotated[Path, Option("--output", "-o", help="A new netCDF file.")],
    force: Force = False,
) -> None:
    """Write an MCMC run's draws in the format that ArviZ opens."""
    from ..envs import InputError
    from .mcmc.result import MCMCResult

    _require_new(output, force)
    if not isinstance(result := _open(folder, None), MCMCResult):
        raise InputError(f"{folder} holds no chains. For its objects, use headrace sample.")
    result.export(output)


def main() -> None:
    """Run the command line. A mistake in the input gets a message, not a traceback."""
    try:
        app()
    except Exception as error:
        from ..envs import HeadraceError

        if not isinstance(error, HeadraceError | OSError):
            raise
        sys.exit(f"Error: {error}")


def _open(folder: Path, config: str | None) -> "Result":
    from . import api
    from .kinds import parse

    workflow = parse(api.saved_settings(folder, config))[0] if config else None
    result: Result = api.load(folder, workflow)
    if warning := result.summary.get("warning"):
        print(f"Warning: {warning}", file=sys.stderr)
    return result


def _require_new(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --force.")


@contextmanager
def _writing(path: Path | None, force: bool) -> Iterator[TextIO]:
    from ..envs import InputError
    from .folder import replacing

    if path is None:
        yield sys.stdout
        return
    if path.suffix.lower() in NOT_CSV or path.is_dir():
        raise InputError(
            f"This command writes CSV, which {path} is no name for. Python gives arrays."
        )
    _require_new(path, force)
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield file


def _train(config: dict[str, Any], out: Path | None, resume: bool) -> None:
    from ..envs import ConvergenceWarning
    from . import api
    from .kinds import parse

    workflow, options = parse(config)
    warnings.simplefilter("ignore", ConvergenceWarning)  # the report begins with it
    result = api.run(workflow, out=out, resume=resume, **options)
    print(result.report())
    if result.summary.get("warning"):
        raise typer.Exit(NOT_CONVERGED)
