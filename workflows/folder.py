"""The run folder, on a disk or at a URL: which files it holds, and what is in them."""

import json
import math
import os
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from ..envs import InputError
from ..models import archive
from .bucket import Bucket
from .config import Config, code_in, read_yaml
from .disk import LOCK, Disk

FORMAT = 1
CONFIG, SUMMARY, HISTORY = "config.yaml", "summary.json", "history.jsonl"
CHECKPOINT, EVENTS = "checkpoint.safetensors", "events"
PICTURES = {
    name: f"{name}.png"
    for name in ("distribution", "trace", "pairs", "samples", "density", "scales")
}


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.place = _parse_place(os.fspath(path))
        """A path, or else a URL."""
        self._files = (
            Disk(self.place)
            if isinstance(self.place, Path)
            else Bucket(self.place, last=(CHECKPOINT, SUMMARY))
        )

    def __str__(self) -> str:
        return str(self.place)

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
    def path(self) -> Path:
        """The local folder to write in. A URL has one only while it is claimed."""
        return self._files.path

    def absolute(self) -> "RunFolder":
        """The same folder, whatever the working folder becomes."""
        return RunFolder(self.place.absolute()) if isinstance(self.place, Path) else self

    def locate(self, name: str) -> str:
        """The path or URL at which others find one of the files, or the events."""
        return str(self.place / name) if isinstance(self.place, Path) else f"{self.place}/{name}"

    def has(self, name: str) -> bool:
        return self._files.exists(name)

    @property
    def holds_run(self) -> bool:
        """A start that failed before its first checkpoint leaves nothing to lose."""
        return self.has(CHECKPOINT)

    def require_free(self, resume: bool) -> None:
        """Make sure that a run would lose nothing that is here."""
        if isinstance(self.place, Path) and self.place.is_file():
            raise InputError(f"{self} is a file, but a run needs a folder.")
        if self.holds_run:
            if not resume:
                raise InputError(
                    f"{self} already holds a run. Choose another out, or continue that run "
                    "with `headrace resume`, --resume or resume=True."
                )
        elif not self.has(LOCK):
            for name in filter(self.has, (CONFIG, SUMMARY, HISTORY, EVENTS, *PICTURES.values())):
                raise InputError(f"A run would overwrite {self.locate(name)}. Choose another out.")

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Be the folder's only writer, having made sure that nothing in it will be lost."""
        self.require_free(resume)
        with self._files.locked():
            self.require_free(resume)  # another run may have come and gone meanwhile
            yield

    def config_option(self) -> str:
        """Added to a command, it trusts the code that this folder names."""
        return f" --config {shlex.quote(self.locate(CONFIG))}"

    def resume_command(self) -> str:
        trust = self.config_option() if code_in(self.config()) else ""
        return f"headrace resume {shlex.quote(str(self))}{trust}"

    def read(self, name: str) -> bytes | None:
        return self._files.read(name)

    def write(self, name: str, data: bytes) -> None:
        self._files.write(name, data)

    def remove(self, name: str) -> None:
        self._files.remove(name)

    def write_config(self, config: Config) -> None:
        text = yaml.safe_dump({"format": FORMAT, **config}, sort_keys=False, allow_unicode=True)
        self.write(CONFIG, text.encode())

    def config(self) -> Config:
        if not self.has(CONFIG):
            raise InputError(f"{self} is not a run folder: it has no {CONFIG}.")
        with self._files.fetched(CONFIG) as path:
            config = read_yaml(path)
        if (found := config.pop("format", None)) != FORMAT:
            raise InputError(
                f"{self} is in format {found}, but this version of Headrace reads {FORMAT}."
            )
        config.pop("address", None)  # a folder does not get to choose a cluster
        return config

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        self.write(CHECKPOINT, archive.pack(state))

    def checkpoint(self) -> dict[str, Any]:
        if (packed := self._files.read(CHECKPOINT)) is None:
            raise InputError(f"{self} has no checkpoint: its run did not get to train.")
        return archive.unpack(packed, self.locate(CHECKPOINT))

    def write_summary(self, summary: dict[str, Any]) -> None:
        """At a URL, this is when everything that was written before it goes up too."""
        self.write(SUMMARY, _json(summary, indent=2))
        self._files.publish()

    def summary(self) -> dict[str, Any]:
        return dict(json.loads(self._files.read(SUMMARY) or b"{}"))

    def append_history(self, row: dict[str, Any]) -> None:
        self._files.append(HISTORY, _json(row))

    def rewind_history(self, step: int) -> None:
        """Forget what was logged after the checkpoint that a run starts from."""
        self.write(
            HISTORY, b"".join(_json(row) for row in self.history() if 0 < row["step"] <= step)
        )

    def history(self) -> list[dict[str, Any]]:
        lines = (self._files.read(HISTORY) or b"").split(b"\n")
        return [json.loads(line) for line in lines[:-1]]  # a kill may have torn the last line


def _parse_place(given: str) -> Path | str:
    if re.match(r"\w\w+:/[^/]", given):
        raise InputError(f"{given} has lost a slash. Give a URL as text, since a Path mangles it.")
    if "://" not in (given := given.removeprefix("file://")):
        return Path(given).expanduser()
    if "::" in given or not re.match(r"\w+://.*[^/]", given):
        raise InputError(f"{given} is not the URL of a folder, such as s3://bucket/run.")
    return given.rstrip("/")


def _json(value: Any, indent: int | None = None) -> bytes:
    return json.dumps(_finite(value), indent=indent, default=str).encode() + b"\n"


def _finite(value: Any) -> Any:
    """JSON has no infinity, so a reward too large for a float becomes null."""
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_finite(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
