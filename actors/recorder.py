"""Keeps what a job reports of rung 0, in batches small enough to stay in the cache."""

from collections import defaultdict

import torch
from torch import Tensor

from ..envs.env import Array
from ..models.chains import Job, Seen
from .kernels import chance
from .path import Path, State

DIVERGENCE = 1000.0
"""A trajectory whose energy rises by more than this has diverged."""
BATCH_VALUES = 2**17


class Recorder:
    def __init__(self, job: Job, path: Path) -> None:
        self._job, self._path, self._n = job, path, len(job.chains)
        self._counts: dict[str, float] = defaultdict(int)
        self._ratios: list[Tensor] = []
        self._states: list[State] = []
        self._draws: Tensor | None = None
        self._written, self._rows = 0, job.chains.size.size
        self._batch = max(1, BATCH_VALUES // job.chains.z.size)

    def add(self, t: int, state: State, log_ratio: Tensor) -> None:
        self._ratios.append(log_ratio)
        if len(self._ratios) * self._rows >= BATCH_VALUES:
            self._count()
        if (t + 1) % self._job.thin == 0:
            self._states.append(state)
            if len(self._states) == self._batch and not self._job.warming:
                self._write()

    def finish(self) -> tuple[dict[str, float], Seen | None, Array | None]:
        """The counts, and any snapshots or draws."""
        if self._ratios:
            self._count()
        if self._states and self._job.warming:
            parts = zip(*self._states, strict=True)
            seen = Seen(*(torch.stack(part, dim=1)[: self._n].numpy(force=True) for part in parts))
            return dict(self._counts), seen, None
        if self._states:
            self._write()
        return dict(self._counts), None, None if self._draws is None else self._draws.numpy()

    def _count(self) -> None:
        log_ratio, self._ratios = torch.stack(self._ratios)[:, : self._n], []
        self._counts["accepted"] += chance(log_ratio.clamp(min=-80)).sum().item()
        if not log_ratio.min() >= -DIVERGENCE:
            self._counts["nan"] += int(log_ratio.isnan().count_nonzero())
            diverged = (log_ratio < -DIVERGENCE) & (log_ratio > -torch.inf)
            self._counts["diverged"] += int(diverged.count_nonzero()) * (
                self._job.tuning.kernel == "hmc"
            )

    def _write(self) -> None:
        """Turn the waiting states into draws of the constrained parameters."""
        states, self._states, n = self._states, [], self._n
        x = self._path.x(torch.cat([state.z[:n].T for state in states], dim=1).T)
        values = [
            part.reshape(len(x), -1) for part in self._path.density.layout.constrain(x)[0].values()
        ]
        values.append(torch.cat([state.log_p[:n, None] for state in states]))
        if self._draws is None:
            steps, thin = self._job.steps, self._job.thin
            shape = steps.stop // thin - steps.start // thin, sum(v.shape[1] for v in values), n
            self._draws = torch.empty(shape, dtype=x.dtype)
        room = self._draws[self._written : self._written + len(states)]
        for part, value in zip(room.split([v.shape[1] for v in values], 1), values, strict=True):
            part.copy_(value.unflatten(0, (len(states), n)).transpose(1, 2))
        self._written += len(states)
