"""MCMC's sampler: moves chains on, and reports what they did."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..envs import HeadraceError
from ..envs.density import Density
from ..envs.env import Array
from ..models import Block
from ..models.chains import KERNELS, Chains, Job, Outcome, Tuning
from . import kernels
from .annealing import log_weights
from .compiler import Compiler
from .recorder import Recorder
from .stepper import Stepper
from .tempering import Ladder


class ChainSampler:
    """Keeps nothing of a chain between jobs. Its rows hold a job's chains rung by rung."""

    def __init__(self, density: Density, seed: np.random.SeedSequence, device: str) -> None:
        self.density, self._compiler = density, Compiler()
        self._rng = np.random.Generator(np.random.SFC64(seed))
        self._generator = torch.Generator(device).manual_seed(int(self._rng.integers(2**63)))

    def load(self, weights: Job) -> None:
        self._job = weights

    @torch.no_grad()
    def sample(self, n: int) -> tuple[Block, list[dict[str, Any]]]:
        """One item: the loaded job's outcome."""
        job = self._job
        tuning = job.tuning
        if job.gain and tuning.kernel == "ula":  # its step is tuned by what MALA would accept
            tuning = replace(tuning, kernel="mala")
        outcome = self._advance(job, self._stepper(tuning, job.compile, unroll=not job.warming))
        return Block.of(outcome=np.array([outcome])), []

    @torch.no_grad()
    def anneal(self, tuning: Tuning, compile: bool, *args: Any) -> tuple[Array, Array]:
        """See `log_weights`."""
        return log_weights(self._stepper(tuning, compile), *args)

    def obstacle(self) -> str | None:
        """Why compiling failed, if it did."""
        return self._compiler.obstacle

    def _stepper(self, tuning: Tuning, compile: bool, unroll: bool = False) -> Stepper:
        call = self._compiler if compile else kernels.eagerly
        return Stepper(self.density, tuning, self._generator, self._rng, call, unroll)

    def _advance(self, job: Job, stepper: Stepper) -> Outcome:
        n, rungs = job.chains.size.shape
        z, size, stretch, from_top = (
            stepper.tensor(array.swapaxes(0, 1).reshape(n * rungs, *array.shape[2:]))
            for array in vars(job.chains).values()
        )
        path = stepper.path(job.tuning.beta.repeat(n) if rungs > 1 else None)
        state, step, ladder = stepper.start(path, z), size[:, None] * stretch, Ladder(from_top, n)
        goal, recorder = KERNELS[job.tuning.kernel].acceptance, Recorder(job, path)
        began, compiling = time.perf_counter(), self._compiler.seconds
        for t in job.steps:
            state, log_ratio = stepper.step(path, state, step)
            if job.gain:
                size = size * (job.gain * (kernels.chance(log_ratio) - goal)).exp()
                step = size[:, None] * stretch
            if rungs > 1:
                state = ladder.swap(stepper, path, state, t)
            recorder.add(t, state, log_ratio)
        counts, seen, draws = recorder.finish()
        paused = self._compiler.seconds - compiling
        seconds = time.perf_counter() - began - paused

        self.density.require_supported(path.x(state.z[:n]))
        moved = state.z, size, stretch, ladder.from_top
        chains = Chains(
            *(a.unflatten(0, (rungs, n)).transpose(0, 1).numpy(force=True) for a in moved)
        )
        rounding = (
            self._rounding(stepper, chains.z[:, 0]).numpy(force=True) if job.warming else None
        )
        counts["trips"] = ladder.trips()
        return Outcome(
            job.number, chains, counts, ladder.refusal(), seen, rounding, draws, seconds, paused
        )

    def _rounding(self, stepper: Stepper, z: Array) -> Tensor:
        """The error of log p in float32, at each point."""

        def log_p(dtype: str) -> Tensor:
            other = replace(stepper, tuning=replace(stepper.tuning, dtype=dtype))
            return self.density(other.path().x(other.tensor(z))).double()

        wide = log_p("float64")
        try:
            error = (log_p("float32") - wide).abs()
        except HeadraceError:  # the target's own data is float64
            error = torch.full_like(wide, torch.inf)
        return error.maximum(wide.abs() * torch.finfo(torch.float32).eps / 4)
