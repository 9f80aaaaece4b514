"""The sweep's folder: a run folder for each trial, a list of them, and the tables."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fsspec.core import url_to_fs

from ...envs import InputError
from ..folder import RunFolder

FORMAT = 1
MANIFEST, TRIALS, MEANS = "sweep.json", "trials.csv", "means.csv"


@dataclass(frozen=True)
class SweepFolder:
    path: str
    """A URL or an absolute path, so that it means the same on every node."""
    launch: str = field(default_factory=lambda: secrets.token_hex(8))
    """Tells this folder from one that merely has its path on another node."""

    @classmethod
    def at(cls, out: object) -> "SweepFolder":
        given = str(RunFolder.fresh("sweep").path if out is None else out)
        RunFolder(given)  # refuses what is neither a path nor a URL
        return cls(given.rstrip("/") if "://" in given else url_to_fs(given)[1])

    def __truediv__(self, name: str) -> str:
        return f"{self.path}/{name}"

    @contextmanager
    def claimed(self, names: Sequence[str], resume: bool) -> Iterator[None]:
        """Be the folder's only writer, having made sure that no earlier trial is left out."""
        if (top := RunFolder(self.path)).holds_run:
            raise InputError(f"{self.path} holds a run, not a sweep. Choose another out.")
        with top.claimed(resume):
            if (manifest := self._manifest()) is None:
                for name in filter(top.has, (TRIALS, MEANS)):
                    raise InputError(f"A sweep would overwrite {self / name}. Choose another out.")
            elif not resume:
                raise InputError(
                    f"{self.path} already holds a sweep. Choose another out, or continue that "
                    "sweep with --resume or resume=True."
                )
            elif missing := sorted(set(manifest["trials"]) - set(names)):
                raise InputError(
                    f"The sweep in {self.path} has {len(missing)} trial(s) that this search lacks, "
                    f"such as {missing[0]}. A resume may only add values, seeds or samples."
                )
            yield

    def begin(self, names: Sequence[str]) -> None:
        manifest = {"format": FORMAT, "launch": self.launch, "trials": names}
        self.write(MANIFEST, json.dumps(manifest, indent=2) + "\n")

    def require_in_sight(self, node: str) -> None:
        """Called on another node, once the sweep has begun."""
        if (self._manifest() or {}).get("launch") != self.launch:
            raise InputError(
                f"The node {node} cannot see {self.path}. Choose an out that every node shares: "
                "a network file system, or an s3:// URL."
            )

    def write(self, name: str, text: str) -> None:
        """The file is replaced whole or not at all."""
        RunFolder(self.path).write(name, text.encode(errors="replace"))

    def _manifest(self) -> dict[str, Any] | None:
        if (text := RunFolder(self.path).read(MANIFEST)) is None:
            return None
        try:
            manifest = json.loads(text)
            if manifest["format"] == FORMAT:
                return {"launch": manifest["launch"], "trials": [*map(str, manifest["trials"])]}
        except (KeyError, TypeError, ValueError):
            pass
        raise InputError(f"{self / MANIFEST} is not a sweep's list of trials in format {FORMAT}.")
