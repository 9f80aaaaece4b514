"""The run folder. Every file is replaced whole or not at all."""

import json
import math
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import filelock
import yaml

from ..envs import InputError
from ..models import archive
from .config import Config, code_in, read_yaml

FORMAT = 1
CONFIG, SUMMARY, HISTORY = "config.yaml", "summary.json", "history.jsonl"
CHECKPOINT, EVENTS, LOCK = "checkpoint.safetensors", "events", ".lock"
PICTURES = {
    name: f"{name}.png"
    for name in ("distribution", "trace", "pairs", "samples", "density", "scales")
}


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    @classmethod
    def fresh(cls, name: str) -> "RunFolder":
        """A new folder under `runs/`."""
        stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for path in (Path(f"{stem}-{n}" if n > 1 else stem) for n in count(1)):
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            break
        return cls(path)

    @property
    def holds_run(self) -> bool:
        """A start that failed before its first checkpoint leaves nothing to lose."""
        return (self.path / CHECKPOINT).exists()

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Be the folder's only writer, having made sure that nothing in it will be lost."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, but a run needs a folder.")
        if not self.holds_run and not (self.path / LOCK).exists():
            for name in (CONFIG, SUMMARY, HISTORY, EVENTS, *PICTURES.values()):
                if (self.path / name).exists():
                    raise InputError(
                        f"A run would overwrite {self.path / name}. Choose another out."
                    )
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another run is writing to {self.path}.") from None
        try:
            if self.holds_run and not resume:
                raise InputError(
                    f"{self.path} already holds a run. Choose another out, or continue that run "
                    "with `headrace resume` or resume=True."
                )
            yield
        finally:
            lock.release()
            (self.path / LOCK).touch()  # marks the folder as ours

    def config_option(self) -> str:
        """Added to a command, it trusts the code that this folder names."""
        return f" --config {shlex.quote(str(self.path / CONFIG))}"

    def resume_command(self) -> str:
        trust = self.config_option() if code_in(self.config()) else ""
        return f"headrace resume {shlex.quote(str(self.path))}{trust}"

    def write(self, name: str, data: bytes) -> None:
        with replacing(self.path / name) as partial, partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def write_config(self, config: Config) -> None:
        text = yaml.safe_dump({"format": FORMAT, **config}, sort_keys=False, allow_unicode=True)
        self.write(CONFIG, text.encode())

    def config(self) -> Config:
        if not (self.path / CONFIG).is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {CONFIG}.")
        config = read_yaml(self.path / CONFIG)
        if (found := config.pop("format", None)) != FORMAT:
            raise InputError(
                f"{self.path} is in format {found}, but this version of Headrace reads {FORMAT}."
            )
        config.pop("address", None)  # a folder does not get to choose a cluster
        return config

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        self.write(CHECKPOINT, archive.pack(state))

    def checkpoint(self) -> dict[str, Any]:
        if not self.holds_run:
            raise InputError(f"{self.path} has no checkpoint: its run did not get to train.")
        return archive.unpack((self.path / CHECKPOINT).read_bytes(), self.path / CHECKPOINT)

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.write(SUMMARY, _json(summary, indent=2))

    def summary(self) -> dict[str, Any]:
        path = self.path / SUMMARY
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def append_history(self, row: dict[str, Any]) -> None:
        with (self.path / HISTORY).open("ab") as file:
            file.write(_json(row))

    def rewind_history(self, step: int) -> None:
        """Forget what was logged after the checkpoint that a run starts from."""
        self.write(
            HISTORY, b"".join(_json(row) for row in self.history() if 0 < row["step"] <= step)
        )

    def history(self) -> list[dict[str, Any]]:
        path = self.path / HISTORY
        lines = path.read_bytes().split(b"\n") if path.exists() else []
        return [json.loads(line) for line in lines[:-1]]  # a kill may have torn the last line


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` only if all goes well."""
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}.")
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _json(value: Any, indent: int | None = None) -> bytes:
    return json.dumps(_finite(value), indent=indent, default=str).encode() + b"\n"


def _finite(value: Any) -> Any:
    """JSON has no infinity, so a reward too large for a float becomes null."""
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_finite(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
