"""A run's files at a URL, such as `s3://bucket/run`.

Readers go straight to the URL. The writer works in a temporary folder and uploads whole files.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec

from ..envs import InputError
from .disk import LOCK, Disk, StorageError
from .lease import Lease

OUTAGE_SECONDS = 900.0
"""How long a run goes on while every upload fails."""
CLOSING_SECONDS = 120.0
"""How long the last upload is tried for."""
S3_CLIENT = {
    "connect_timeout": 3,
    "read_timeout": 10,
    "retries": {"mode": "standard", "total_max_attempts": 3},
}
"""A server that hangs holds a run up for half a minute, where the defaults would take several."""


class Objects:
    """The objects under one URL. Whatever a client raises becomes a `StorageError`."""

    def __init__(self, url: str) -> None:
        self.url, self._is_s3 = url, url.startswith(("s3://", "s3a://"))
        options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
        if self._is_s3:
            own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = S3_CLIENT | own
        try:
            self._fs, self._root = fsspec.url_to_fs(url, **options)
        except (ImportError, ValueError, OSError) as error:
            problem = "it needs s3fs. Run: pip install s3fs" if self._is_s3 else error
            raise InputError(f"{url} cannot be opened: {problem}") from None
        if self._is_s3:
            self._fs.retries = 1  # each of these is all of the client's attempts

    def exists(self, name: str) -> bool:
        with self._trying("read", name) as key:
            return bool(self._fs.exists(key))

    def read(self, name: str) -> bytes | None:
        with self._trying("read", name) as key:
            try:
                return bytes(self._fs.cat_file(key))
            except FileNotFoundError:
                return None

    def write(self, name: str, data: bytes) -> None:
        with self._trying("write", name) as key:
            if not self._is_s3:  # there it would turn a misspelt name into a new bucket
                self._fs.makedirs(key.rpartition("/")[0], exist_ok=True)
            self._fs.pipe_file(key, data)

    def remove(self, name: str) -> None:
        with self._trying("remove", name) as key:
            self._fs.rm_file(key)

    @contextmanager
    def _trying(self, verb: str, name: str) -> Iterator[str]:
        try:
            yield f"{self._root}/{name}"
        except Exception as error:
            check = "the bucket's name, the credentials and the endpoint"
            if self._is_s3:
                check += " (AWS_PROFILE or AWS_ACCESS_KEY_ID; AWS_ENDPOINT_URL)"
            raise StorageError(
                f"Could not {verb} {self.url}/{name}: {str(error).rstrip('.')}. Check {check}."
            ) from None


class Bucket:
    """Offers what `Disk` does. The files in `last` are uploaded after the rest, in that order."""

    def __init__(self, url: str, last: Sequence[str]) -> None:
        self._objects, self._last = Objects(url), ["", *last]
        self._staging: Disk | None = None

    @property
    def path(self) -> Path:
        assert self._staging, "only the writer has a local folder"
        return self._staging.path

    def exists(self, name: str) -> bool:
        return self._holder(name).exists(name)

    def read(self, name: str) -> bytes | None:
        return self._holder(name).read(name)

    @contextmanager
    def fetched(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
            (path := Path(folder, name)).write_bytes(self.read(name) or b"")
            yield path

    def write(self, name: str, data: bytes) -> None:
        (self._staging or self._objects).write(name, data)

    def append(self, name: str, data: bytes) -> None:
        staging = Disk(self.path)
        staging.append(name, data if staging.exists(name) else (self.read(name) or b"") + data)

    def remove(self, name: str) -> None:
        self._objects.remove(name)

    def publish(self) -> None:
        """Upload what has changed. During an outage, it waits for the next call."""
        if self._staging and (error := self._upload(OUTAGE_SECONDS)):
            print(f"{error} The run goes on, and tries again at its next save.", file=sys.stderr)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with Lease(self._objects, LOCK) as self._lease:
            self._staging = Disk(Path(tempfile.mkdtemp(prefix="headrace-run-")))
            self._sent: dict[Path, tuple[int, ...]] = {}
            self._failing_since: float | None = None
            try:
                yield
            finally:
                self._close()

    def _close(self) -> None:
        """The temporary folder is kept only if it holds work that could not be uploaded."""
        path, self._failing_since = self.path, None
        try:
            while self._upload(CLOSING_SECONDS):
                time.sleep(CLOSING_SECONDS / 60)
        except (StorageError, InputError) as error:
            raise type(error)(f"{error} This run's latest files are in {path}.") from None
        finally:
            self._staging = None
        shutil.rmtree(path)

    def _upload(self, patience: float) -> StorageError | None:
        """Returns a failure, or raises it once failures have gone on for `patience` seconds."""
        try:
            for file in sorted(filter(Path.is_file, self.path.rglob("*")), key=self._turn):
                stat = file.stat()
                if self._sent.get(file) != (stamp := (stat.st_ino, stat.st_mtime_ns, stat.st_size)):
                    self._lease.require_held()
                    self._objects.write(file.relative_to(self.path).as_posix(), file.read_bytes())
                    self._sent[file] = stamp
        except StorageError as error:
            self._failing_since = self._failing_since or time.monotonic()
            if time.monotonic() - self._failing_since >= patience:
                raise StorageError(f"{error} Any earlier checkpoint there is whole.") from None
            return error
        self._failing_since = None
        return None

    def _turn(self, file: Path) -> int:
        return self._last.index(file.name) if file.name in self._last else 0

    def _holder(self, name: str) -> Disk | Objects:
        return self._staging if self._staging and self._staging.exists(name) else self._objects
