"""A lock for storage that has none, which needs no clock and does not outlive a killed holder.

One object holds the writer's name, or nothing. A newcomer who finds a name there adds a question
mark. A living writer takes it away within a second or two; otherwise the newcomer takes over. A
writer looks for its name before every upload, so one that was wrongly taken for dead stops.
"""

import secrets
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from ..envs import InputError
from .disk import StorageError

if TYPE_CHECKING:
    from .bucket import Objects

LISTEN_SECONDS, ANSWER_SECONDS = 1.0, 5.0
KNOCK = b"?"


class Lease:
    def __init__(self, objects: "Objects", name: str) -> None:
        self._objects, self._name = objects, name
        self._me, self._done = secrets.token_hex(16).encode(), threading.Event()
        self._listener = threading.Thread(target=self._answer, daemon=True)

    def __enter__(self) -> Self:
        if (holder := self._read()) and self._is_alive(holder):
            raise InputError(f"Another run is writing to {self._objects.url}.")
        self._objects.write(self._name, self._me)
        self._listener.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._listener.join()
        with suppress(StorageError, InputError):
            self.require_held()
            self._objects.write(self._name, b"")

    def require_held(self) -> None:
        if self._read().removesuffix(KNOCK) != self._me:
            raise InputError(f"Another run has taken over {self._objects.url}.")

    def _is_alive(self, holder: bytes) -> bool:
        self._objects.write(self._name, knock := holder.removesuffix(KNOCK) + KNOCK)
        deadline = time.monotonic() + ANSWER_SECONDS
        while (found := self._read()) == knock and time.monotonic() < deadline:
            time.sleep(LISTEN_SECONDS / 4)
        return found not in (knock, b"")

    def _answer(self) -> None:
        while not self._done.wait(LISTEN_SECONDS):
            with suppress(StorageError):
                if self._read() == self._me + KNOCK:
                    self._objects.write(self._name, self._me)

    def _read(self) -> bytes:
        return self._objects.read(self._name) or b""
