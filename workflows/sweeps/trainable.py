"""A trial's process. It calls `run`, and is then used for another trial."""

import _thread
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray import tune
from ray.experimental import internal_kv

from ...envs import ConvergenceWarning, HeadraceError, InputError
from ...envs.errors import own_traceback
from ..api import run
from ..cluster.capacity import Resources
from ..config import Config, code_in, with_code_from
from ..embedded import return_home
from ..folder import RunFolder
from ..shipping import Parcel
from .folder import SweepFolder
from .packing import Berth
from .result import Trial

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Job:
    workflow: int
    """Its place in the parcel."""
    settings: Config
    """The workflow as the driver describes it."""
    path: str
    options: dict[str, Any]
    bundles: list[Resources]

    @classmethod
    def of(cls, trial: Trial, workflow: int, berth: Berth) -> "Job":
        own = {"seed": trial.seed, "address": None, "quiet": True}
        options = trial.variant.options.model_dump() | berth.options | own
        settings = trial.variant.workflow.model_dump(mode="json")
        return cls(workflow, settings, trial.path, options, berth.bundles)


@dataclass(frozen=True)
class Halt:
    """A flag in Ray's key-value store that asks every trial to save and stop."""

    key: str

    def set(self) -> None:
        internal_kv._internal_kv_put(self.key, b"1")

    def is_set(self) -> bool:
        return bool(internal_kv._internal_kv_exists(self.key))

    @contextmanager
    def as_sigterm(self) -> Iterator[None]:
        """`run` saves when it gets that signal. The block then ends quietly."""
        over = threading.Event()

        def watch() -> None:
            while not over.wait(POLL_SECONDS):
                if self.is_set():
                    return _thread.interrupt_main(signal.SIGTERM)
            return None

        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        except SystemExit:
            if not self.is_set():
                raise
        finally:
            over.set()
            signal.signal(signal.SIGTERM, before)


class TrialRunner(tune.Trainable):
    """A class, since Tune calls a function on a side thread, where no signal reaches it.

    A trial that raises returns its cause, so Tune retries only those whose process was lost.
    """

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._parcel: Parcel = shared["parcel"]
        self._jobs: list[Job] = shared["jobs"]
        self._folder: SweepFolder = shared["folder"]
        self._spoiled = False
        return_home()
        warnings.simplefilter("ignore", ConvergenceWarning)  # the table counts them

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # or the trials would use up one limit on recompiling
        return True

    def step(self) -> dict[str, Any]:
        if self._spoiled:
            raise HeadraceError("An earlier trial failed on this process's GPU.")
        halt, import_path, cause = Halt(self._folder.launch), sys.path.copy(), None
        try:
            if not halt.is_set():
                with halt.as_sigterm():
                    self._run(self._jobs[self.config["job"]])
        except Exception as error:
            cause = str(error) if isinstance(error, HeadraceError) else own_traceback(error)
            self._spoiled = torch.cuda.is_initialized()  # a CUDA error outlives its trial
        sys.path[:] = import_path
        return {"done": True, "cause": cause}

    def _run(self, job: Job) -> None:
        self._folder.require_in_sight(ray.util.get_node_ip_address())
        torch.set_num_threads(max(1, int(job.bundles[0].get("CPU", 0))))
        try:
            run(self._parcel.open()[job.workflow], out=job.path, resume=True, **job.options)
        finally:
            # Code that came by value no longer knows which file it is from.
            if code_in(job.settings):
                with suppress(InputError):  # the run may not have got as far as its settings
                    folder = RunFolder(job.path)
                    folder.write_config(with_code_from(job.settings, folder.config()))
