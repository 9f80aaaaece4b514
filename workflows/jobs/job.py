"""The caller's handle on a job."""

import math
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from ...envs import HeadraceError, InputError, RewardError
from .order import FAILED, READY
from .server import NoAnswerError, Server

if TYPE_CHECKING:
    from ..workflow import Workflow

T = TypeVar("T")

OUT = "headrace_out"
"""The key of the run folder in a job's metadata."""
ENDED = ("succeeded", "failed", "stopped")
ERRORS = {error.__name__: error for error in (InputError, RewardError)}
POLL_SECONDS, OUTAGE_SECONDS = 0.25, 60.0
LOG_BYTES_PER_SECOND = 200_000
"""The server gives the whole log each time, so a long one is asked for less often."""


class Job:
    """A run on a cluster. `submit` returns one, and `Job(id, address)` finds it again."""

    id: str
    address: str
    out: str
    """The run folder."""
    workflow: "Workflow | None" = None
    """What was submitted. Only the handle that `submit` returned knows it."""

    def __init__(self, id: str, address: str | None = None, *, token: str | None = None) -> None:
        if not re.fullmatch(r"\w[\w.-]*", str(id)):
            raise InputError(f"{id!r} is not the id of a job. Use the one that submit printed.")
        self._server = Server(address, token)
        self.id, self.address = id, self._server.address
        if not (out := (self._server.details(id).get("metadata") or {}).get(OUT)):
            raise InputError(f"Headrace did not submit {id}. For other jobs, use `ray job`.")
        self.out = str(out)

    def __repr__(self) -> str:
        return f"Job({self.id!r}, {self.address!r})"

    def status(self) -> str:
        """`pending`, `running`, `succeeded`, `failed` or `stopped`."""
        return str(self._server.details(self.id)["status"]).lower()

    def logs(self) -> str:
        """All that the job has printed so far."""
        return self._server.logs(self.id)

    def follow(self) -> Iterator[str]:
        """The log's lines from the beginning, as they come, until the job ends."""
        shown, ended = 0, False
        while not ended:
            ended, log = _patiently(self.status) in ENDED, _patiently(self.logs)
            end = len(log) if ended else log.rfind("\n") + 1
            yield from log[shown:end].splitlines()
            shown = max(shown, end)
            time.sleep(0 if ended else max(POLL_SECONDS, len(log) / LOG_BYTES_PER_SECOND))

    def stop(self) -> None:
        """Have the run save and end, and wait until it has."""
        if self.status() not in ENDED:
            self._server.stop(self.id)
            self._wait()

    def result(self, workflow: "Workflow | None" = None, *, timeout: float | None = None) -> Any:
        """Wait for the job, and return what `run` would have; or raise what ended the job.

        A job that was found by its id needs `workflow` wherever `load` does.
        """
        from ..api import load, with_warning

        with self.outliving_interrupts():
            if not self._wait(math.inf if timeout is None else timeout):
                raise TimeoutError(f"{self.id} has not ended after {timeout:g} s. It goes on.")
        self.require_success()
        return with_warning(load(self.out, workflow or self.workflow))

    def require_success(self) -> None:
        """Raise the cause if the job has failed or was stopped."""
        if (status := self.status()) == "stopped":
            raise HeadraceError(
                f"{self.id} was stopped. Open what it saved with load({self.out!r}), or submit it "
                "again with resume=True or --resume."
            )
        if status != "failed":
            return
        _, found, cause = self.logs().rpartition(f"\n{FAILED}")
        kind, _, message = cause.partition(": ")
        if not found:  # it never started, or was killed
            kind, message = "", self._server.details(self.id).get("message") or "no cause is known"
        raise ERRORS.get(kind, HeadraceError)(f"{self.id} failed: {message.strip()}")

    def started(self, timeout: float = 0.0) -> bool:
        """Wait for the cluster to accept `out`, the data and the code, or for the job to end."""
        return self._wait(timeout, lambda: READY in self.logs())

    def how_to_return(self) -> str:
        follow, stop = (
            f"headrace job {self.id} {action} --address {self.address}"
            for action in ("follow", "stop")
        )
        return f"The job goes on. To follow it, or to have it save and stop:\n  {follow}\n  {stop}"

    @contextmanager
    def outliving_interrupts(self) -> Iterator[None]:
        """Ctrl-C within this ends the wait but not the job, and says so."""
        try:
            yield
        except KeyboardInterrupt:
            print(f"\n{self.how_to_return()}", file=sys.stderr)
            raise

    def _wait(self, seconds: float = math.inf, enough: Callable[[], bool] = bool) -> bool:
        deadline = time.monotonic() + seconds
        while not _patiently(lambda: self.status() in ENDED or enough()):
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True


def _patiently(ask: Callable[[], T]) -> T:
    """A wait of hours outlasts a tunnel that drops for a moment."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return ask()
        except NoAnswerError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(4 * POLL_SECONDS)
