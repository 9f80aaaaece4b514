"""Gives the kernel that a tuning names its random numbers."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..envs.density import Density
from ..envs.env import Array
from ..models.chains import Tuning
from . import kernels
from .compiler import by_column
from .kernels import Call, Move
from .path import Path, State

WITH_NOISE = {"rwmh": kernels.random_walk, "mala": kernels.mala, "ula": kernels.unadjusted_langevin}
JITTER_ROWS = 64


@dataclass
class Stepper:
    density: Density
    tuning: Tuning
    generator: torch.Generator
    """For a GPU; it also names the device."""
    rng: np.random.Generator
    call: Call = kernels.eagerly
    _jitters: list[Tensor] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.device, self.dtype = self.generator.device, getattr(torch, self.tuning.dtype)
        if self.tuning.kernel == "block_gibbs":
            blocks = torch.as_tensor(self.density.target.blocks, device=self.device)  # type: ignore[attr-defined]
            self._blocks = blocks.unique()[:, None] == blocks

    def tensor(self, array: Array) -> Tensor:
        return by_column(torch.tensor(array, dtype=self.dtype, device=self.device))

    def path(self, beta: Array | None = None) -> Path:
        """At these values of β, one for each row; or at the target."""
        path = Path(self.density)
        if not self.density.binary:
            path = Path(
                self.density, self.tensor(self.tuning.shift), self.tensor(self.tuning.scale)
            )
        if beta is None:
            return path
        return path._replace(reference=self.tensor(self.tuning.reference), beta=self.tensor(beta))

    def start(self, path: Path, z: Tensor) -> State:
        return State(*map(by_column, path.at(z)))

    def step(self, path: Path, state: State, size: Tensor) -> Move:
        """One transition of each chain. For Gibbs sampling, that is a sweep."""
        (n, d), kernel, call = state.z.shape, self.tuning.kernel, self.call
        move: Move
        if kernel == "block_gibbs":
            move = call(kernels.block_gibbs, path, state, self._blocks, self.uniform(d, n).T)
        elif kernel == "gwg":
            move = call(kernels.gibbs_with_gradients, path, state, self.uniform(n), self.uniform(n))
        elif kernel == "gibbs":
            sites, total = torch.arange(d, device=self.device), torch.zeros_like(state.log_p)
            for site in range(d):
                state, log_chance = call(kernels.gibbs, path, state, sites == site, self.uniform(n))
                total += log_chance.exp()
            move = state, (total / d).log()
        else:
            inputs = path, state, size * self._jitter(n), self.normal(n, d), self.uniform(n)
            if kernel == "hmc":
                leaps = int(self.rng.integers(*self.tuning.leaps, endpoint=True))
                return kernels.hmc(*inputs, leaps, call)
            move = call(WITH_NOISE[kernel], *inputs)
        return move

    def normal(self, n: int, d: int) -> Tensor:
        """With float32's resolution. Compiled, this is twice as fast as `torch.randn`."""
        if self.device.type != "cpu":
            return torch.randn(d, n, generator=self.generator, device=self.device).T.to(self.dtype)
        bits = self.rng.bit_generator.random_raw(((d + 1) // 2, n)).view(np.int32)
        normal: Tensor = self.call(_box_muller, torch.from_numpy(bits.reshape(2, -1, n)))[0]
        return normal[:, :d].to(self.dtype)

    def uniform(self, *shape: int) -> Tensor:
        if self.device.type != "cpu":
            return torch.rand(shape, generator=self.generator, dtype=self.dtype, device=self.device)
        return torch.from_numpy(self.rng.random(shape, self.tuning.dtype))  # type: ignore[call-overload]

    def _jitter(self, n: int) -> Tensor:
        if not self._jitters:
            chosen = self.rng.choice(self.tuning.jitter, (JITTER_ROWS, n, 1))
            self._jitters = list(self.tensor(chosen))
        return self._jitters.pop()


def _box_muller(bits: Tensor) -> tuple[Tensor]:
    """From [2, d / 2, n] random integers to [n, d] standard normals."""
    u, v = (bits & 0xFFFFFF).float() * 2.0**-24
    radius, angle = (-2 * (1 - u).log()).sqrt(), 2 * torch.pi * v
    return (torch.cat([radius * angle.cos(), radius * angle.sin()]).T,)
