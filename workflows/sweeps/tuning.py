"""Hands the trials to Ray Tune, which queues, places and retries them, and keeps nothing."""

import logging
import math
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...envs import InputError
from ..embedded import variables
from ..interrupt import deferred_interrupts
from ..shipping import Parcel
from .folder import SweepFolder
from .result import Trial
from .trainable import Halt, Job, TrialRunner

RETRIES = 3
LOOK_SECONDS, SAVE_SECONDS = 60, 60
TUNE_VARIABLES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner at any verbosity
}


def require_shared(folder: SweepFolder) -> None:
    """Ask the other nodes whether they see the folder. Each trial asks again, for later ones."""
    here = ray.get_runtime_context().get_node_id()
    look: Any = ray.remote(lambda node: folder.require_in_sight(node))
    looks = [
        look.options(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)
        ).remote(node["NodeManagerAddress"])
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != here and node["Resources"].get("CPU")
    ]
    for answer in looks and ray.wait(looks, num_returns=len(looks), timeout=LOOK_SECONDS)[0]:
        try:
            ray.get(answer)
        except ray.exceptions.RayTaskError as error:
            raise InputError(str(error.cause)) from None
        except ray.exceptions.RayError:  # that node has gone
            pass


def run_trials(
    folder: SweepFolder,
    parcel: Parcel,
    trials: Sequence[Trial],
    jobs: Sequence[Job],
    say: Callable[[str], None],
) -> None:
    """Bring each `Trial` up to date as it ends. Ctrl-C lets the running ones save first."""
    bundles = [job.bundles for job in jobs]
    runner = tune.with_resources(
        tune.with_parameters(TrialRunner, parcel=parcel, jobs=jobs, folder=folder),
        lambda config: tune.PlacementGroupFactory(bundles[config["job"]]),
    )
    with deferred_interrupts() as interrupts, _contained() as scratch, suppress(_Halted):
        tune.run(
            runner,
            config={"job": tune.grid_search(range(len(jobs)))},
            storage_path=scratch,
            callbacks=[_Watcher(trials, Halt(folder.launch), interrupts, say)],
            max_failures=RETRIES,
            reuse_actors=True,
            raise_on_failed_trial=False,
            verbose=0,
        )


class _Halted(Exception):
    """Makes Tune release all that it holds."""


class _Watcher(tune.Callback):
    def __init__(
        self, trials: Sequence[Trial], halt: Halt, interrupts: list[int], say: Callable[[str], None]
    ) -> None:
        self._trials, self._halt, self._interrupts, self._say = trials, halt, interrupts, say
        self._running: set[int] = set()
        self._ended, self._held, self._deadline = 0, 0, math.inf

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if not self._held:
            self._running.add(trial.config["job"])

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._running.discard(job := trial.config["job"])
        if not self._held:
            self._say(f"{self._trials[job].name} lost its process, and will be tried again.")

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._end(trial.config["job"], trial.last_result["cause"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        last = Path(trial.error_file).read_text().rpartition("Failure #")[2].partition("\n")[2]
        self._end(trial.config["job"], f"Its process was lost {RETRIES + 1} times. {last.strip()}")

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        """The first signal is held back, or a second would raise where Tune cannot clean up."""
        if self._interrupts and not self._held:
            self._held, self._deadline = self._interrupts.pop(0), time.monotonic() + SAVE_SECONDS
            self._say(f"Saving {len(self._running)} running trial(s).")
            self._halt.set()
        impatient = signal.SIGINT in self._interrupts or time.monotonic() > self._deadline
        if self._held and (impatient or not self._running):
            self._interrupts.insert(0, self._held)
            raise _Halted

    def _end(self, job: int, cause: str | None) -> None:
        self._running.discard(job)
        trial = self._trials[job]
        trial.cause = cause
        trial.refresh()
        if trial.status != "waiting":
            self._ended += 1
            self._say(f"[{self._ended}/{len(self._trials)}] {trial.name} {trial.status}")


@contextmanager
def _contained() -> Iterator[str]:
    """Yields a folder for Tune's own state, and keeps its logs and handlers out of the way."""
    with ExitStack() as undo:
        undo.enter_context(variables(TUNE_VARIABLES))
        logger = logging.getLogger("ray.tune")
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGUSR1, signal.getsignal(signal.SIGUSR1))
        yield undo.enter_context(tempfile.TemporaryDirectory(prefix="headrace-tune-"))
