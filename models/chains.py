"""What MCMC's adapter and its actors send one another.

Shapes use C chains, each a ladder of K rungs with the target at rung 0, and d coordinates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..envs.env import Array


@dataclass(frozen=True)
class Traits:
    """What warm-up needs to know of a kernel."""

    binary: bool
    gradient: bool
    acceptance: float = 0.0
    """What its step size is tuned for, if it has one."""


KERNELS = {
    "hmc": Traits(binary=False, gradient=True, acceptance=0.8),
    "mala": Traits(binary=False, gradient=True, acceptance=0.57),
    "ula": Traits(binary=False, gradient=True, acceptance=0.95),
    "rwmh": Traits(binary=False, gradient=False, acceptance=0.27),
    "block_gibbs": Traits(binary=True, gradient=False),
    "gibbs": Traits(binary=True, gradient=False),
    "gwg": Traits(binary=True, gradient=True),
}


@dataclass(frozen=True)
class Tuning:
    """What all chains share. They move z, where x = shift + z·scale: that is the mass matrix."""

    kernel: str
    shift: Array  # [d]
    scale: Array  # [d] or [d, d]
    reference: Array  # [d] q is N(0, reference²) in z; for binary variables, its logits
    beta: Array  # [K]
    jitter: Array  # each step's size is multiplied by one of these, at random
    leaps: tuple[int, int]
    """The fewest and the most leapfrog steps in a trajectory."""
    dtype: str

    def calls_per_step(self) -> float:
        """Of the target."""
        return {"hmc": sum(self.leaps) / 2, "gibbs": len(self.shift)}.get(self.kernel, 1)


@dataclass(frozen=True)
class Chains:
    """What each has to itself. A coordinate's step size is `size` × `stretch`."""

    z: Array  # [C, K, d]
    size: Array  # [C, K]
    stretch: Array  # [C, K, d], or [C, K, 1]
    from_top: Array  # [C, K] whether a state has been at the hottest rung since the coldest

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, index: object) -> Self:
        return type(self)(*(array[index] for array in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        arrays = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(pieces, dtype=float) for pieces in arrays))


@dataclass(frozen=True)
class Job:
    """Move some of the chains on. It holds all that is needed, so any actor can take it."""

    number: int
    tuning: Tuning
    chains: Chains
    steps: range
    thin: int
    """Record each step that completes a multiple of this."""
    warming: bool
    """Whether to record rung 0 as the kernel sees it, and not as draws."""
    gain: float
    """How fast each chain's step size follows its acceptance. 0 freezes it."""
    compile: bool


class Seen(NamedTuple):
    """Snapshots of rung 0 during warm-up, as [chain, snapshot, …]."""

    z: Array
    log_p: Array
    grad: Array


@dataclass(frozen=True)
class Outcome:
    """Of a job."""

    number: int
    chains: Chains
    counts: dict[str, float]
    """Of rung 0: `accepted`, `diverged`, `nan`, and the `trips` that ended there."""
    refusal: Array  # [2, K - 1] for each pair of rungs, swaps refused and swaps tried
    seen: Seen | None
    rounding: Array | None  # [C] in warm-up, the error of log p in float32
    draws: Array | None  # [draw, column, C] with log p as the last column
    seconds: float
    compile_seconds: float
