"""A run's files on a disk. Each is replaced whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ..envs import HeadraceError, InputError

LOCK = ".lock"
"""It outlives the run that locked it, and so marks the folder as ours."""


class StorageError(HeadraceError, OSError):
    """A run's files cannot be read or written."""


class Disk:
    def __init__(self, path: Path) -> None:
        self.path = path

    def exists(self, name: str) -> bool:
        return (self.path / name).exists()

    def read(self, name: str) -> bytes | None:
        return (self.path / name).read_bytes() if (self.path / name).is_file() else None

    @contextmanager
    def fetched(self, name: str) -> Iterator[Path]:
        yield self.path / name

    def write(self, name: str, data: bytes) -> None:
        with self._writing(name), replacing(self.path / name) as new, new.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def append(self, name: str, data: bytes) -> None:
        with self._writing(name), (self.path / name).open("ab") as file:
            file.write(data)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def publish(self) -> None:
        """What is written here can be seen at once."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock of a process that is killed."""
        lock = filelock.FileLock(self.path / LOCK)
        try:
            with self._writing(LOCK):
                lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another run is writing to {self.path}.") from None
        try:
            yield
        finally:
            lock.release()
            (self.path / LOCK).touch()

    @contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            yield
        except filelock.Timeout:
            raise
        except OSError as error:
            raise StorageError(
                f"Could not write {self.path / name}: {error.strerror or error}. Any earlier "
                "checkpoint is whole. Put that right and resume, or choose another out."
            ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` only if all goes well."""
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}.")
    partial = path.with_name(f".{path.name}.partial")  # one name, so kills leave at most one
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
