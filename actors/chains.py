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
from ..models.chains import KERNELS, Job, Tuning
from . import kernels
from .annealing import log_weights
from .compiler import Compiler
from .path import Path, State
from .stepper import Stepper

DIVERGENCE = 1000.0
"""A trajectory whose energy rises by more than this has diverged."""


class ChainSampler:
    """Keeps nothing of a chain between jobs. Its rows hold a job's chains rung by rung."""

    def __init__(self, density: Density, seed: np.random.SeedSequence, device: str) -> None:
        self.density, self._rng, self._compiler = density, np.random.default_rng(seed), Compiler()
        self._generator = torch.Generator(device).manual_seed(int(self._rng.integers(2**63)))

    def load(self, weights: Job) -> None:
        self._job = weights

    @torch.no_grad()
    def sample(self, n: int) -> tuple[Block, list[dict[str, Any]]]:
        """The loaded job's report: one item, with a row for each chain."""
        job, began, compiling = self._job, time.perf_counter(), self._compiler.seconds
        rows = self._advance(job, self._stepper(job.tuning, job.compile))
        paused = self._compiler.seconds - compiling
        items = {"number": job.number, "length": len(job.chains), "paused": paused}
        items["seconds"] = time.perf_counter() - began - paused
        return Block({name: np.array([value]) for name, value in items.items()}, rows), []

    @torch.no_grad()
    def anneal(self, tuning: Tuning, compile: bool, *args: Any) -> tuple[Array, Array]:
        """See `log_weights`."""
        return log_weights(self._stepper(tuning, compile), *args)

    def obstacle(self) -> str | None:
        """Why compiling failed, if it did."""
        return self._compiler.obstacle

    def _stepper(self, tuning: Tuning, compile: bool) -> Stepper:
        call = self._compiler if compile else kernels.eagerly
        return Stepper(self.density, tuning, self._generator, self._rng, call)

    def _advance(self, job: Job, stepper: Stepper) -> dict[str, Array]:
        n, rungs = job.chains.size.shape
        z, size, stretch, from_top = (
            stepper.tensor(array.swapaxes(0, 1).reshape(n * rungs, *array.shape[2:]))
            for array in vars(job.chains).values()
        )
        path = stepper.path(job.tuning.beta.repeat(n) if rungs > 1 else None)
        state, step, ladder = stepper.start(path, z), size[:, None] * stretch, _Ladder(from_top, n)
        goal, ratios, kept = KERNELS[job.tuning.kernel].acceptance, [], []
        for t in job.steps:
            state, log_ratio = stepper.step(path, state, step)
            ratios.append(log_ratio)
            if job.gain:
                size = size * (job.gain * (_chance(log_ratio) - goal)).exp()
                step = size[:, None] * stretch
            if rungs > 1:
                state = ladder.swap(stepper, path, state, t)
            if (t + 1) % job.thin == 0:
                kept.append(State(*(part[:n].clone() for part in state)) if rungs > 1 else state)

        self.density.require_supported(path.x(state.z[:n]))
        log_ratio = torch.stack(ratios)
        diverged = (log_ratio < -DIVERGENCE) & log_ratio.isfinite()
        report = {"z": state.z, "size": size, **ladder.report()}
        report |= {"accepted": _chance(log_ratio).sum(dim=0), "nan": log_ratio.isnan().sum(dim=0)}
        report["diverged"] = diverged.sum(dim=0) * (job.tuning.kernel == "hmc")
        rows = {
            name: part.unflatten(0, (rungs, n)).transpose(0, 1) for name, part in report.items()
        }
        if job.warming:
            rows["rounding"] = self._rounding(stepper, job.chains.z[:, 0])
            for name, parts in zip(State._fields, zip(*kept, strict=True), strict=False):
                rows[f"seen_{name}"] = torch.stack(parts, dim=1)
        else:
            rows |= {"draws": self._draws(path, kept)} if kept else {}
        return {name: part.numpy(force=True) for name, part in rows.items()}

    def _draws(self, path: Path, kept: list[State]) -> Tensor:
        """[chain, draw, column], with log p as the last column."""
        z = torch.stack([state.z.T for state in kept], dim=1).flatten(1).T
        log_p = torch.cat([state.log_p for state in kept])
        columns = torch.cat([self.density.layout.to_columns(path.x(z)), log_p[:, None]], dim=1)
        return columns.unflatten(0, (len(kept), -1)).transpose(0, 1).contiguous()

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


class _Ladder:
    """Even and odd pairs of rungs swap in turn, so states keep their way (Syed et al. 2022)."""

    def __init__(self, from_top: Tensor, chains: int) -> None:
        row = torch.arange(len(from_top), device=from_top.device)
        rung, top = row // chains, len(row) // chains - 1
        ups = [(rung + parity) % 2 == 0 for parity in (0, 1)]
        moves = [torch.where(up, rung < top, -(rung > 0).long()) for up in ups]
        self._partners = [row + chains * move for move in moves]
        self._ends = (rung == top).long() - (rung == 0).long()
        self._tally = [from_top, *(torch.zeros_like(from_top) for _ in range(3))]

    def swap(self, stepper: Stepper, path: Path, state: State, t: int) -> State:
        given = self._partners[t % 2], self._ends, *self._tally, stepper.uniform(len(state.z))
        state, *self._tally = stepper.call(_swap_and_tally, path, state, *given)
        return state

    def report(self) -> dict[str, Tensor]:
        return dict(zip(("from_top", "trips", "swaps", "refusals"), self._tally, strict=True))


def _swap_and_tally(
    path: Path,
    state: State,
    partner: Tensor,
    ends: Tensor,
    from_top: Tensor,
    trips: Tensor,
    swaps: Tensor,
    refusals: Tensor,
    u: Tensor,
) -> tuple[State, Tensor, Tensor, Tensor, Tensor]:
    """A trip is a state's arrival from the top. Swaps are counted at the colder rung."""
    state, log_ratio, source = kernels.swap(path, state, partner, u)
    from_top, tried = from_top[source], partner > torch.arange(len(u), device=u.device)
    trips, refusals = trips + from_top * (ends < 0), refusals + tried * (1 - _chance(log_ratio))
    return state, (from_top + ends).clamp(0, 1), trips, swaps + tried, refusals


def _chance(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(max=0).exp().nan_to_num(0.0)
