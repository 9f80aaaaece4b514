"""The `headrace` command. Each command imports what it needs, so that help is quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from typer import Argument, Option
from typer.core import TyperCommand

if TYPE_CHECKING:
    from .result import Result

app = typer.Typer(
    help="Train samplers on Ray, then sample from them.",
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
    """Train a workflow."""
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
    """Draw objects from a trained run, as CSV."""
    from .objects import write_objects

    with _writing(output, force) as file:
        result = _open(folder, config)
        write_objects(file, result.env, ((objects, {}) for objects in result.stream(n, seed)))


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
    from .objects import read_objects, write_objects

    with _writing(output, force) as target:
        result = _open(folder, config)
        columns = [int(name) if name.isdecimal() else name for name in column or []]
        objects = read_objects(file, result.env, result.sample(1), columns)
        log_prob = result.log_prob(objects)
        tidy = result.env.to_objects(result.env.to_states(objects))
        write_objects(target, result.env, [(tidy, {"log_prob": log_prob})])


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
    from .config import parse

    return api.load(folder, parse(api.saved_settings(folder, config))[0] if config else None)


@contextmanager
def _writing(path: Path | None, force: bool) -> Iterator[TextIO]:
    from .folder import replacing

    if path is None:
        yield sys.stdout
        return
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --force.")
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield file


def _train(config: dict[str, Any], out: Path | None, resume: bool) -> None:
    from . import api
    from .config import parse
    from .folder import RunFolder
    from .report import report

    workflow, options = parse(config)
    print(report(RunFolder(api.run(workflow, out=out, resume=resume, **options).path)))
