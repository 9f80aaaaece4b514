"""Moves chains under an energy model whose weights may change between calls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..envs.density import Density
from ..envs.env import Array
from ..models.chains import KERNELS, Tuning
from ..models.energies import RBM
from ..models.precision import fast_products, mixed_precision
from . import kernels
from .annealing import log_weights, rbm_log_weights
from .compiler import Compiler, by_column
from .path import Path, State
from .stepper import Stepper

FIRST_STEP, GAIN = 0.3, 0.5
JITTER = np.array([0.5, 0.75, 1.0, 1.25])
LEAPS = (3, 7)
MOST_ANCHORS, USEFUL, REST = 128, 0.02, 16
"""While an RBM trains, jumps that are accepted less often are tried on every 16th walk only."""
REFERENCE_SD, RUNGS = 1.5, 33


@dataclass(frozen=True)
class Moves:
    """How chains move."""

    kernel: str
    jumps: int
    """Metropolis proposals that can go between modes, made from some rows called anchors."""
    step_size: float | None = None
    """If unset, it follows the kernel's acceptance."""
    mixed: bool = False
    compile: bool = False


class Walker:
    """Points are `[n, dim]`, in the model's scaled units."""

    def __init__(
        self,
        energy: nn.Module,
        shape: Sequence[int],
        moves: Moves,
        seed: np.random.SeedSequence,
        device: str = "cpu",
    ) -> None:
        self.energy, self.moves = energy.to(device).eval().requires_grad_(False), moves
        self.step_size, self.acceptance = moves.step_size or FIRST_STEP, 1.0
        self.compiler, traits, dim = Compiler(energy), KERNELS[moves.kernel], math.prod(shape)
        self._shape, self._resting = tuple(shape), 0
        density = Density.of(
            self._log_p,
            dim,
            binary=traits.binary,
            gradient=traits.gradient,
            device=device,
        )
        zero, one = np.zeros(dim), np.ones(dim)
        beta = np.cos(np.linspace(0, np.pi / 2, RUNGS)) ** 2
        jitter = np.ones(1) if moves.step_size else JITTER
        tuning = Tuning(moves.kernel, zero, one, REFERENCE_SD * one, beta, jitter, LEAPS, "float32")
        rng = np.random.Generator(np.random.SFC64(seed))
        generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        call = self.compiler if moves.compile else kernels.eagerly
        self._stepper = Stepper(density, tuning, generator, rng, call)
        self._exact = self._stepper
        if moves.kernel == "ula":  # its step is tuned by what MALA would accept
            self._exact = replace(self._stepper, tuning=replace(tuning, kernel="mala"))

    @torch.no_grad()
    @fast_products()
    def walk(self, x: Tensor, steps: int, anchors: Tensor, tune: bool = False) -> Tensor:
        """The jumps, then `steps` of the kernel. Nothing that old weights computed is reused."""
        if isinstance(self.energy, RBM):
            x = self._leap(self.energy, x, anchors[:MOST_ANCHORS], tune)
            return self.energy.gibbs(x, steps, self._stepper.uniform, self.moves.mixed)
        stepper, goal = self._stepper, KERNELS[self.moves.kernel].acceptance
        x = self._jump(by_column(x), anchors) if self.moves.jumps else by_column(x)
        path, size = Path(stepper.density), x.new_full((1, 1), self.step_size)
        (state,) = stepper.call(_start, path, x)
        tune = tune and goal > 0 and not self.moves.step_size
        state, log_ratio = (self._exact if tune else stepper).step(path, state, size)
        for _ in range(steps - 1):
            state, _ = stepper.step(path, state, size)
        self.acceptance = kernels.chance(log_ratio).mean().item()
        if tune:
            self.step_size *= math.exp(GAIN * (self.acceptance - goal))
        z: Tensor = state.z
        return z

    @torch.no_grad()
    @fast_products()
    def anneal(self, rows: Array, log_odds: Array, levels: int) -> tuple[Array, Array]:
        """See `log_weights`. For binary data, q has these log odds."""
        stepper = replace(self._exact, call=kernels.eagerly)
        if isinstance(self.energy, RBM):
            return rbm_log_weights(stepper, self.energy, log_odds, levels, rows)
        tuning = stepper.tuning
        if stepper.density.binary:
            stepper = replace(stepper, tuning=replace(tuning, reference=log_odds))
        for_q = REFERENCE_SD * rows.shape[1] ** (-1 / 2 if tuning.kernel == "rwmh" else -1 / 4)
        steps = (tuning.beta / self.step_size**2 + (1 - tuning.beta) / for_q**2) ** -0.5
        return log_weights(stepper, steps[:, None], levels, rows)

    def _log_p(self, x: Tensor) -> Tensor:
        with mixed_precision(x.device, self.moves.mixed):
            f: Tensor = self.energy(x.unflatten(1, self._shape))
        return f

    def _leap(self, rbm: RBM, v: Tensor, anchors: Tensor, tune: bool) -> Tensor:
        """An RBM's jumps propose from a mixture of its reconstructions of the anchors."""
        self._resting -= 1
        if not self.moves.jumps or (tune and self._resting > 0):
            return v
        stepper, log_odds = self._stepper, rbm.down(rbm.up(anchors).sigmoid())

        def log_weight(v: Tensor) -> Tensor:
            log_q = (v @ log_odds.T - F.softplus(log_odds).sum(dim=1)).logsumexp(dim=1)
            return rbm.forward(v) - log_q

        for _ in range(self.moves.jumps):
            chosen = log_odds[stepper.rng.integers(len(anchors), size=len(v))]
            proposal = stepper.uniform(*v.shape).lt_(chosen.sigmoid())
            log_ratio = log_weight(proposal) - log_weight(v)
            v = proposal.where(
                kernels.metropolis_test(log_ratio, stepper.uniform(len(v)))[:, None], v
            )
        self._resting = REST * (kernels.chance(log_ratio).mean().item() < USEFUL)
        return v

    def _jump(self, x: Tensor, anchors: Tensor) -> Tensor:
        """Real rows propose x + a − b, which is symmetric."""
        stepper, n = self._stepper, len(x)
        path = Path(replace(stepper.density, gradient=False))
        (state,) = stepper.call(_start, path, x)
        for pair in torch.from_numpy(
            stepper.rng.integers(len(anchors), size=(self.moves.jumps, 2, n))
        ):
            a, b = anchors[pair]
            one, u = x.new_ones(1, 1), stepper.uniform(n)
            state, _ = stepper.call(kernels.random_walk, path, state, one, by_column(a - b), u)
        z: Tensor = state.z
        return z


def _start(path: Path, z: Tensor) -> tuple[State]:
    return (path.at(z),)
