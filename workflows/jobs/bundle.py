"""Everything that a job needs, as one zip file: Headrace, the workflow and the user's files."""

import io
import os
import sys
import zipfile
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from ray import cloudpickle

from ...envs import InputError, Sequences
from ...envs.sources import some
from ..config import PATH_KEYS
from ..shipping import by_value, is_installed
from ..workflow import Workflow
from .inputs import Mentions, absolute, data_files, files_in, fingerprint
from .order import ORDER, WORKFLOW, Order, mirrored

MAX_BYTES = 90 * 10**6
"""Leaves room for Headrace and for the zip file's index, under Ray's 100 MiB."""
PACKAGES = ("actors", "envs", "learners", "models", "workflows")


class Bundle:
    def __init__(self, workflow: Workflow, extra: Iterable[str | os.PathLike[str]]) -> None:
        data = {
            name: _existing(given)
            for name in PATH_KEYS
            if isinstance(given := getattr(workflow, name, None), str | os.PathLike)
        }
        mentions, added = Mentions(), {*map(_existing, extra)}
        self._pickled = _pickle(workflow.model_copy(update=data), mentions)
        own = [absolute(entry) for entry in sys.path if not is_installed(entry)]
        self.import_path = [*map(str, dict.fromkeys([*own, *sorted(mentions.import_path)]))]

        env = getattr(workflow, "env", None)  # a table's scores are in the pickle already
        settled = {*data.values(), env.table if isinstance(env, Sequences) else None}
        named, held = (files - settled for files in mentions.files())
        opened = named.union(*map(files_in, added))
        self.files, self.held_back = opened | mentions.modules, held - opened
        if self._size() > MAX_BYTES:
            largest = _names(sorted(self.files, key=lambda file: -file.stat().st_size))
            raise _too_large(f"With {largest}, the job comes to {self._size() / 1e6:,.0f} MB")

        self.in_place: dict[str, str] = {}
        self._listed = sorted(self.files)
        for path in data.values():
            if self._size(files := data_files(path)) > MAX_BYTES:
                self.in_place[str(path)] = fingerprint(path)
            else:
                self.files.update(files)
                self._listed.append(path)
                added.add(path)
        self.sent = sorted(map(str, opened | added | _ways_to(opened, mentions)))

    def about(self) -> str:
        """Names what leaves this machine, and what might be expected to but does not."""
        files = f", with {_names(self._listed)}" if self.files else ""
        size = f" ({self._size() / 1e6:.0f} MB)" if self._size() > 1e6 else ""
        lines = [f"Sending Headrace and the workflow{files}{size}."]
        lines += [f"{path} is too large to send, so it is read in place." for path in self.in_place]
        if self.held_back:
            lines.append(
                f"Not sending {_names(sorted(self.held_back))}: large, hidden or perhaps secret. "
                "If the job needs it, add it with files= or --file."
            )
        return "\n".join(lines)

    def zipped(self, order: Order) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(
            buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            archive.writestr(ORDER, order.to_json())
            archive.writestr(WORKFLOW, self._pickled)
            archive.writestr("headrace/__init__.py", "")  # shuts out a copy that the cluster has
            for name in PACKAGES:
                folder = Path(import_module(f"headrace.{name}").__path__[0])
                for file in files_in(folder):
                    if file.suffix in (".py", ".yaml"):
                        archive.write(file, Path("headrace", name, file.relative_to(folder)))
            archive.mkdir(mirrored(order.working_folder).as_posix())
            for file in sorted(self.files):
                archive.write(file, mirrored(file))
        return buffer.getvalue()

    def _size(self, more: Iterable[Path] = ()) -> int:
        """At most, with what each file adds to the zip file's index."""
        sizes = (file.stat().st_size + 2 * len(str(file)) + 100 for file in {*self.files, *more})
        return len(self._pickled) + sum(sizes)


def _ways_to(files: set[Path], mentions: Mentions) -> set[Path]:
    """The project's folders and `__file__`s from which code may build the paths of these files."""
    above = {folder for file in files for folder in file.parents[:-1]}  # "/" is rarely a path
    project = mentions.folders()
    folders = {folder for folder in above if any(map(folder.is_relative_to, project))}
    return folders | {code for code in mentions.scripts | mentions.modules if code.parent in above}


def _pickle(workflow: Workflow, mentions: Mentions) -> bytes:
    """Absolute paths are tagged, for the driver to point them at the copies that it gets."""

    class Bounded(io.BytesIO):
        def write(self, data: Any) -> int:
            if self.tell() + memoryview(data).nbytes > MAX_BYTES:
                raise _too_large("The workflow holds too much data in memory")
            return super().write(data)

    class Pickler(cloudpickle.CloudPickler):
        def persistent_id(self, part: object) -> str | None:
            mentions.note(part)
            if (type(part) is str or isinstance(part, Path)) and str(part).startswith(os.sep):
                return f"{'path' if isinstance(part, Path) else 'text'} {part}"
            return None

    with by_value("the cluster"):
        Pickler(buffer := Bounded(), protocol=5).dump(workflow)  # type: ignore[no-untyped-call]
    return buffer.getvalue()


def _existing(given: str | os.PathLike[str]) -> Path:
    if not (path := absolute(given)).exists():
        raise InputError(f"There is no file or folder {given}.")
    return path


def _names(files: list[Path]) -> str:
    return some([os.path.relpath(file) for file in files], most=20)


def _too_large(problem: str) -> InputError:
    return InputError(
        f"{problem}, and a job can carry {MAX_BYTES / 1e6:.0f} MB. Save large data on storage that "
        "the cluster has mounted too, and name it by its absolute path."
    )
