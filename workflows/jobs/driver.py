"""The cluster's end of a job: checks what it can see, takes the caller's place, and runs."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from ...envs import InputError
from ..api import train
from ..config import Config, leaves
from ..disk import StorageError
from ..folder import RunFolder
from ..kinds import kind_of
from ..options import Options
from .inputs import fingerprint
from .order import MIRROR, READY, WORKFLOW, Order, mirrored


def carry_out(order: Order, upload: Path) -> None:
    moves = Moves(order, upload)
    folder = JobFolder(order, moves)
    _require_shared(order, folder)
    os.chdir(upload / mirrored(order.working_folder))
    sys.path[:0] = [str(upload / mirrored(entry)) for entry in order.import_path]
    workflow, options = moves.unpickle(upload / WORKFLOW), Options(**order.options)
    print(READY, flush=True)
    train(workflow, options, kind_of(workflow).supervisor(workflow, options), folder, order.resume)


class Moves:
    """Turns the caller's absolute paths into those of the copies that came with the job."""

    def __init__(self, order: Order, upload: Path) -> None:
        self._sent, self._mirror = set(order.sent), upload / MIRROR

    def __call__(self, path: str) -> str:
        return f"{self._mirror}{path}" if os.path.normpath(path) in self._sent else path

    def unpickle(self, path: Path) -> Any:
        moved = self

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, tagged: str) -> str | Path:
                kind, _, path = tagged.partition(" ")
                return Path(moved(path)) if kind == "path" else moved(path)

        with path.open("rb") as file:
            return Unpickler(file).load()


class JobFolder(RunFolder):
    """Its settings name the caller's files, so that the run can go on without this job."""

    def __init__(self, order: Order, moves: Moves) -> None:
        super().__init__(order.out)
        self._config, self._moves = order.config, moves

    def write_config(self, config: Config) -> None:
        super().write_config(self._config)

    def config(self) -> Config:
        config = super().config()
        for parent, key, value in leaves(config):
            parent[key] = self._moves(value) if isinstance(value, str) else value
        return config


def _require_shared(order: Order, folder: RunFolder) -> None:
    try:
        if not folder.has(order.marker):
            raise InputError(
                f"The cluster does not see the caller's {folder}, so the result could not come "
                "back. For out, choose a folder that both have mounted at the same path, or an "
                "s3:// URL that both reach."
            )
        folder.remove(order.marker)
    except (StorageError, PermissionError) as error:
        raise InputError(
            f"The cluster cannot use {folder}. {error} It needs access of its own, since your "
            "credentials are sent only if you put them in env=."
        ) from None
    for path, expected in order.in_place.items():
        if fingerprint(Path(path)) != expected:
            raise InputError(
                f"{path} is too large to send with a job, and the cluster does not have the same "
                "data at that path. Put it on storage that both have mounted."
            )
