"""Finds the files that a workflow needs: its data, and what its code imports or names."""

import dis
import hashlib
import importlib.util
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from ...envs.images import SUFFIXES
from ..disk import LOCK
from ..folder import CHECKPOINT
from ..shipping import is_installed

NAMED_BYTES = 10 * 10**6
"""The largest file that is sent merely because the code names it."""
DEPTH = 4
FILE_NAME = re.compile(r"[^\0\n]{1,255}\.\w{1,12}")
SECRET = re.compile(
    r"(?i)secret|credential|passw|service.?account"
    r"|(?<![a-z])(apikey|key|token|auth|pem|p12|env)s?(?![a-z])"
)


class Mentions:
    """Is shown each object in a workflow, and follows its imports through the user's modules."""

    def __init__(self) -> None:
        self.modules: set[Path] = set()
        self.import_path: set[Path] = set()
        self.scripts: set[Path] = set()
        """Files whose code travels in the pickle."""
        self._texts: set[str] = set()
        self._words: set[str] = set()
        """Any of these may name a folder on the way to a file."""
        self._imported = {"", "headrace", "__main__"}

    def note(self, part: object) -> None:
        if isinstance(part, str | Path):
            if FILE_NAME.fullmatch(text := str(part)):
                self._texts.add(text)
            elif len(text) < 256:
                self._words.update(text.split("/"))
        elif isinstance(part, FunctionType | ModuleType):
            names = part.__globals__ if isinstance(part, FunctionType) else vars(part)
            self._import(names.get("__package__") or "")  # for its relative imports
        elif isinstance(part, CodeType) and _is_own(part.co_filename):
            if Path(part.co_filename).is_file():
                self.scripts.add(absolute(part.co_filename))
            self._read(part)

    def folders(self) -> set[Path]:
        """The project: the working folder, and those that hold the user's code."""
        return {Path.cwd(), *(file.parent for file in self.modules | self.scripts)}

    def files(self) -> tuple[set[Path], set[Path]]:
        """The project's files that the code names: those to send, and those to hold back."""
        named, send = set[Path](), set[Path]()
        ways = [(folder, way) for folder in self.folders() for way in self._ways(folder, DEPTH)]
        for (folder, way), text in product(ways, self._texts):
            file = absolute(way / text)
            if file.is_relative_to(folder) and os.path.isfile(file):  # noqa: PTH113
                named.add(file)
                parts = file.relative_to(folder).parts
                private = any(part[0] == "." or SECRET.search(part) for part in parts)
                if not private and file.stat().st_size <= NAMED_BYTES:
                    send.add(file)
        named = {file for file in named - self.modules - self.scripts if _is_own(str(file))}
        return named & send, named - send

    def _ways(self, folder: Path, depth: int) -> Iterator[Path]:
        """The folder, and those below it whose names the code has, as in `HERE / "a" / "b.txt"`."""
        yield folder
        _, inner, _ = next(os.walk(folder), ("", [], []))
        for name in self._words.intersection(inner if depth else ()):
            yield from self._ways(folder / name, depth - 1)

    def _read(self, code: CodeType) -> None:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for dots, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and not dots.argval:
                self._import(step.argval)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._read(constant)
            elif isinstance(constant, str):
                self.note(constant)
                if "import_module" in code.co_names:
                    self._import(constant)

    def _import(self, dotted: str) -> None:
        """Take a module of the user's, or all the Python files of a package."""
        if (name := dotted.partition(".")[0]) in self._imported:
            return
        self._imported.add(name)
        with suppress(ImportError, ValueError):
            if not (spec := importlib.util.find_spec(name)):
                return
            places = spec.submodule_search_locations or [spec.origin or ""]
            for place in map(absolute, filter(_is_own, places)):
                for file in files_in(place):
                    if file.suffix == ".py":
                        self.modules.add(file)
                        self.import_path.add(place.parent)
                        with suppress(SyntaxError, ValueError):
                            self._read(compile(file.read_bytes(), file, "exec"))


def absolute(path: str | os.PathLike[str]) -> Path:
    """Without `..`, but with links left as the user's code knows them."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def files_in(path: Path) -> Iterator[Path]:
    """A file, or those under a folder, less hidden ones, caches, environments and run folders."""
    if path.is_file():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(name for name in inner if not _is_clutter(Path(folder, name)))
        files = (Path(folder, name) for name in sorted(names) if name[0] != ".")
        yield from filter(Path.is_file, files)


def data_files(path: Path) -> list[Path]:
    """What is read of `data`: the file, or the images in the folder."""
    return [file for file in files_in(path) if file == path or file.suffix.lower() in SUFFIXES]


def fingerprint(path: Path) -> str:
    """Tells data apart without reading it all: by names, sizes, and the first file's beginning."""
    files = data_files(path)
    digest = hashlib.sha256(repr([(str(file), file.stat().st_size) for file in files]).encode())
    for file in files[:1]:
        with file.open("rb") as opened:
            digest.update(opened.read(2**20))
    return digest.hexdigest()


def _is_own(path: str) -> bool:
    return bool(path) and not is_installed(path)


def _is_clutter(folder: Path) -> bool:
    marks = (LOCK, CHECKPOINT, "pyvenv.cfg")
    return folder.name.startswith((".", "__pycache__")) or any((folder / m).exists() for m in marks)
