"""`sample`, `score` and `export`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Argument, Option

from .arguments import Folder, OwnConfig

if TYPE_CHECKING:
    from ..result import Result

NOT_CSV = (".npy", ".npz", ".parquet", ".png", ".jpg", ".xlsx", ".json", ".gz", ".tsv", ".nc")

Output = Annotated[Path | None, Option("--output", "-o", help="A new CSV file. [default: stdout]")]
Force = Annotated[bool, Option("--force", help="Replace the output file if it exists.")]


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


def export(
    folder: Folder,
    output: Annotated[Path, Option("--output", "-o", help="A new netCDF file.")],
    force: Force = False,
) -> None:
    """Write an MCMC run's draws in the format that ArviZ opens."""
    from ...envs import InputError
    from ..mcmc.result import MCMCResult

    _require_new(output, force)
    if not isinstance(result := _open(folder, None), MCMCResult):
        raise InputError(f"{folder} holds no chains. For its objects, use headrace sample.")
    result.export(output)


def _open(folder: str, config: str | None) -> "Result":
    from .. import api
    from ..kinds import parse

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
    from ...envs import InputError
    from ..disk import replacing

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
