"""Gives the kernel that a tuning names its random numbers."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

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

JITTER_ROWS = 64


@dataclass
class Stepper:
    density: Density
    tuning: Tuning
    generator: torch.Generator
    """For a GPU; it also names the device."""
    rng: np.random.Generator
    call: Call = kernels.eagerly
    unroll: bool = False
    _jitters: list[Tensor] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.device, self.dtype = self.generator.device, getattr(torch, self.tuning.dtype)

    @cached_property
    def _blocks(self) -> tuple[Tensor, Tensor]:
        """The target's masks, in both orders."""
        blocks = torch.as_tensor(self.density.target.blocks, device=self.device)  # type: ignore[attr-defined]
        masks = by_column(blocks.unique()[:, None] == blocks)
        return masks, by_column(masks.flip(0))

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
            move = call(
                kernels.block_gibbs,
                path,
                state,
                self._blocks[self._backwards()],
                self.uniform(d, n).T,
            )
        elif kernel == "gwg":
            move = call(kernels.gibbs_with_gradients, path, state, self.uniform(n), self.uniform(n))
        elif kernel == "gibbs":
            sites, total = torch.arange(d, device=self.device), torch.zeros_like(state.log_p)
            for site in range(d)[:: -1 if self._backwards() else 1]:
                state, log_chance = call(kernels.gibbs, path, state, sites == site, self.uniform(n))
                total += log_chance.exp()
            move = state, (total / d).log()
        elif kernel == "hmc":
            step, noise = call(_prepare, state.z, size, self._jitter(n), self._bits(n, d))
            fewest, most = self.tuning.leaps
            leaps = fewest + int(self.rng.random() * (most + 1 - fewest))
            move = kernels.hmc(path, state, step, noise, self.uniform(n), leaps, call, self.unroll)
        else:
            randomness = self._jitter(n), self._bits(n, d), self.uniform(n)
            move = call(IN_ONE_CALL[kernel], path, state, size, *randomness)
        return move

    def normal(self, n: int, d: int) -> Tensor:
        return _box_muller(self._bits(n, d))[:, :d].to(self.dtype)

    def _backwards(self) -> bool:
        """A sweep that goes either way is reversible, which annealing downwards needs."""
        return self.rng.random() < 0.5

    def _bits(self, n: int, d: int) -> Tensor:
        shape = 2, (d + 1) // 2, n
        if self.device.type != "cpu":
            return torch.randint(2**24, shape, generator=self.generator, device=self.device)
        bits = self.rng.bit_generator.random_raw(shape[1:])
        return torch.from_numpy(bits.view(np.int32).reshape(shape))

    def uniform(self, *shape: int) -> Tensor:
        if self.device.type != "cpu":
            return torch.rand(shape, generator=self.generator, dtype=self.dtype, device=self.device)
        return torch.from_numpy(self.rng.random(shape, self.tuning.dtype))  # type: ignore[call-overload]

    def _jitter(self, n: int) -> Tensor:
        if not self._jitters or len(self._jitters[-1]) != n:
            chosen = self.rng.choice(self.tuning.jitter, (JITTER_ROWS, n, 1))
            self._jitters = list(self.tensor(chosen))
        return self._jitters.pop()


def _box_muller(bits: Tensor) -> Tensor:
    """From [2, d/2, n] random integers to [n, d] normals. Compiled, it outruns `randn`."""
    u, v = (bits & 0xFFFFFF).float() * 2.0**-24
    radius, angle = (-2 * (1 - u).log()).sqrt(), 2 * torch.pi * v
    return torch.cat([radius * angle.cos(), radius * angle.sin()]).T


def _prepare(z: Tensor, size: Tensor, jitter: Tensor, bits: Tensor) -> tuple[Tensor, Tensor]:
    return size * jitter, _box_muller(bits)[:, : z.shape[1]].to(z)


def _prepared(
    kernel: Call, path: Path, state: State, size: Tensor, jitter: Tensor, bits: Tensor, u: Tensor
) -> Any:
    return kernel(path, state, *_prepare(state.z, size, jitter, bits), u)


IN_ONE_CALL = {
    "rwmh": partial(_prepared, kernels.random_walk),
    "mala": partial(_prepared, kernels.mala),
    "ula": partial(_prepared, kernels.unadjusted_langevin),
}
