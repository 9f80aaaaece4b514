"""Warm-up: a series of windows, each of which ends by choosing the next.

    search ─▶ tune ─▶ trial ─▶ sample
               ▲        │ the chains disagree: a longer trial, or tempering
               └────────┘

In `search` each chain adapts alone, to reach its nearest mode from wherever it began. `tune` pools
the chains for a mass matrix or a ladder. `trial` runs the frozen kernel, which is also its burn-in.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..envs import HeadraceError
from ..envs.env import Array
from ..models.chains import KERNELS, Chains, Seen, Tuning
from . import ladder, metric, search, strides
from .agreement import disagreement

SEARCH_STEPS, TUNE_STEPS, FIRST_TRIAL_STEPS, LONG_TRIAL_STEPS = 16, 32, 64, 8192
STRAY_STEPS = 256
MOST_SEARCHES, MOST_TUNES = 16, 6
SEARCH_GAIN, TUNE_GAIN, LADDER_GAIN = 1.5, 0.3, 0.1
SEARCH_LEAPS, TUNE_LEAPS, MOST_LEAPS = 4, 16, 128
SETTLED = 1.5
"""The mass matrix is kept once a new estimate would change no scale by more than this factor."""
TEMPER_BY = 0.12
"""With this share of the time spent, chains that still disagree are tempered."""
FLOAT32_ERROR = 2e-3
"""Chains move in float32 only if that changes log p by less than this."""
FARTHEST, RISE, MOST_RISES = 1e20, 100, 5
"""A target is taken to be improper if chains spread this far; or if, after the search, a positive
log p still rises by this much for each coordinate in this many windows running, with no letup."""


@dataclass(frozen=True)
class Wishes:
    """The workflow's settings that steer warm-up, and what follows from the machine."""

    kernel: str
    mass: str
    step_size: float | None
    leapfrogs: int | None
    temperatures: int | None
    dtype: str | None
    chains: int | None
    rows: int
    """States that are worth moving at once, over all actors."""
    lean_rows: int
    """The same where chains mix slowly."""
    jobs: int
    longest_trial: float


@dataclass
class Warmup:
    wishes: Wishes
    tuning: Tuning
    chains: Chains
    stage: str
    windows: int = 0
    """Finished in this stage."""
    trial_steps: int = FIRST_TRIAL_STEPS
    disagreement: float = np.inf
    """In the last trial."""
    strays: Array | None = None
    """The chains that have been cut off in every trial."""
    far: float = 0.0
    """The longest axis that the last trial saw, outliers and all."""
    trips: float = 0.0
    """States that have come down from q to the target."""
    rounding: float = 0.0
    """The typical error of log p in float32."""
    height: float = 0.0
    """The median log p in the last window."""
    rises: int = 0
    first_rise: float = 0.0
    hurried: bool = False
    """Whether time ran out first."""
    dropped_dissent: bool = False
    """Whether the chains were cut down to the number asked for before they had agreed."""
    log_p: Array | None = None
    """Each chain's mean in the last window of the search."""

    @classmethod
    def at(cls, starts: Array, wishes: Wishes) -> "Warmup":
        (n, d), binary = starts.shape, KERNELS[wishes.kernel].binary
        tuning = Tuning(
            kernel=wishes.kernel,
            shift=np.zeros(d),
            scale=np.ones(d),
            reference=np.zeros(d) if binary else np.ones(d),
            beta=np.ones(1),
            jitter=np.ones(1),
            leaps=(SEARCH_LEAPS // 2, SEARCH_LEAPS * 3 // 2),
            dtype=wishes.dtype or "float64",
        )
        chains = Chains(starts[:, None], np.full((n, 1), 0.3), np.ones((n, 1, d)), np.zeros((n, 1)))
        return cls(wishes, tuning, chains, "tune" if binary else "search")

    @property
    def rungs(self) -> int:
        return len(self.tuning.beta)

    @property
    def steps(self) -> int:
        """In the present window. Kernels that move less in a step get more of them."""
        d = len(self.tuning.shift)
        pace = {"hmc": 1, "gibbs": 1, "rwmh": max(4, d), "gwg": max(1, d // 4)}
        steps = {"search": SEARCH_STEPS, "tune": TUNE_STEPS, "trial": self.trial_steps}
        return steps[self.stage] * pace.get(self.wishes.kernel, 4)

    @property
    def gain(self) -> float:
        if self.stage == "search":
            return SEARCH_GAIN
        adapts = self.stage == "tune" and not self._binary and not self.wishes.step_size
        return (LADDER_GAIN if self.rungs > 1 else TUNE_GAIN) * adapts

    @property
    def connected(self) -> bool:
        """Whether enough states have crossed the ladder to renew every one on it."""
        return self.rungs == 1 or self.trips >= self.chains.size.size

    def end_window(self, window: Seen, refusal: Array, spent: float) -> None:
        """Learn from a window and its swaps, with this share of the time spent."""
        self._require_proper(window)
        self.windows += 1
        if self.stage == "search":
            self._search(window)
        elif self.stage == "trial":
            self._judge(window, refusal, spent)
        elif self._tune(window, refusal) or self.windows >= MOST_TUNES:
            self._freeze()
            if self.rungs < (self.wishes.temperatures or 1):
                self._temper(self.chains.z)
        if self.stage != "search" and not self.wishes.dtype:
            dtype = "float32" if self.rounding < FLOAT32_ERROR else "float64"
            self.tuning = replace(self.tuning, dtype=dtype)

    def finish(self, agreed: bool = False) -> None:
        """Start sampling with whatever has been learned."""
        if self.stage == "search":
            self._pool()
        if self.stage == "tune":
            self._freeze()
        if self.rungs < (self.wishes.temperatures or 1):
            self._temper(self.chains.z)
        wanted = self.wishes.chains or len(self.chains)
        self.dropped_dissent = not agreed and wanted < len(self.chains)
        self.stage, self.chains = "sample", self.chains[np.arange(wanted) % len(self.chains)]

    def reconsider(self, draws: Array) -> bool:
        """Turn to tempering if recent draws show what the trial did not: a mode found late."""
        if self.rungs > 1 or self.wishes.temperatures or self.hurried or len(self.chains) < 2:
            return False
        if not (apart := disagreement(draws)[1]).any():
            return False
        self.strays = np.flatnonzero(apart)
        self._temper(self.chains.z)
        return True

    def reopen(self) -> None:
        """Go on with a warm-up that was cut short."""
        self.hurried, self.strays, self.disagreement = False, None, np.inf
        self.chains = self.chains[np.arange(self._count(self.rungs)) % len(self.chains)]
        self._enter("tune")

    @property
    def _binary(self) -> bool:
        return KERNELS[self.wishes.kernel].binary

    def _count(self, rungs: int) -> int:
        """Chains to warm up. More than were asked for cost little, and find more modes."""
        jobs, rows = self.wishes.jobs, self.wishes.lean_rows if rungs > 1 else self.wishes.rows
        return max(self.wishes.chains or 4, jobs * max(1, rows // jobs // rungs))

    def _enter(self, stage: str) -> None:
        self.stage, self.windows = stage, 0

    def _require_proper(self, window: Seen) -> None:
        reach = np.median(np.abs(metric.apply(window.z[:, -1], self.tuning.scale)), axis=0).max()
        height = float(np.median(window.log_p))
        least = max(RISE * window.z.shape[2], self.first_rise)
        rise, self.height = height - max(self.height, 0), height
        self.rises = (self.rises + 1) * (self.stage != "search" and rise >= least)
        self.first_rise = (self.first_rise or rise) if self.rises else 0.0
        if not reach < FARTHEST or self.rises >= MOST_RISES:
            raise HeadraceError(
                f"The chains spread over {reach:.0e} and reached log p = {height:.3g}, so the "
                "target seems to be improper: in some direction it does not fall. Check its sign, "
                "and give every parameter a prior."
            )

    def _search(self, window: Seen) -> None:
        before, self.chains = self.chains, search.with_own_scales(self.chains, window)
        earlier, self.log_p = self.log_p, window.log_p.mean(axis=1)
        going = earlier is None or search.is_under_way(before, self.chains, self.log_p - earlier)
        if self.windows >= MOST_SEARCHES or not going:
            self.chains = search.without_stragglers(self.chains, self.log_p)
            self._pool()

    def _pool(self) -> None:
        """Replace the chains' own scales by a shared one."""
        chains, wishes = self.chains, self.wishes
        scale = np.median(chains.stretch[:, 0], axis=0)
        scale = np.ones_like(scale) if wishes.mass == "identity" else scale
        size = chains.size * np.exp(np.log(chains.stretch / scale).mean(axis=2))
        if wishes.step_size:
            is_langevin = wishes.kernel in ("mala", "ula")
            size[:] = np.sqrt(2 * wishes.step_size) if is_langevin else wishes.step_size
        self.chains = replace(chains, size=size, stretch=np.ones_like(size)[..., None])
        self.tuning, self.chains, _ = metric.reframe(self.tuning, self.chains, chains.z, scale)
        self._set_leaps(1.0, 0.5, TUNE_LEAPS)
        self._enter("tune")

    def _tune(self, window: Seen, refusal: Array) -> bool:
        """Improve the mass matrix or the ladder, and say whether it was good already."""
        if self.rungs > 1:
            return self._respace(refusal)
        if self._binary:
            chance = 0.1 + 0.8 * window.z.mean(axis=(0, 1))
            self.tuning = replace(self.tuning, reference=np.log(chance / (1 - chance)))
            return True
        z, grad = metric.deviations(window.z, window.grad if window.grad.size else 0 * window.z)
        change, mass = np.ones(z.shape[1]), self.wishes.mass
        if mass != "identity":
            dense = self.tuning.scale.ndim == 2 or (mass == "auto" and metric.is_correlated(z))
            change = metric.whitening(z, grad, dense or mass == "dense")
        factors = change if change.ndim == 1 else np.linalg.svd(change, compute_uv=False)
        settled = np.abs(np.log(factors)).max() < np.log(SETTLED)
        settled &= change.ndim == self.tuning.scale.ndim and self.windows > 1
        if factors.max() > 4 * SETTLED:
            self.windows = 0  # it is still finding the target's width
        if last := settled or self.windows >= MOST_TUNES:
            change = np.ones(z.shape[1])  # the step sizes belong to the present matrix
        self.tuning, self.chains, change = metric.reframe(
            self.tuning, self.chains, window.z, change
        )
        longest = metric.longest_axis(metric.undo(z, change))
        longest = np.clip(self.far, longest, 4 * longest)
        shortest = 1 / metric.longest_axis(metric.apply(grad, change.T))
        factor = self._set_leaps(longest, shortest, MOST_LEAPS if last else TUNE_LEAPS)
        if last and self.gain and self.wishes.kernel == "hmc":
            self.chains = replace(self.chains, size=self.chains.size * factor)
        return bool(last)

    def _set_leaps(self, longest: float, shortest: float, limit: int) -> float:
        """Returns the factor on the step size that goes with them."""
        size, given = float(np.median(self.chains.size)), self.wishes.leapfrogs
        # A step far below the axes is held back by a wall of -inf, which more leaps would only hit.
        size = max(size, 0.3 * min(shortest, longest) * len(self.tuning.shift) ** -0.25)
        fewest, most, factor = strides.trajectory(size, longest, shortest, limit)
        self.tuning = replace(self.tuning, leaps=(given or fewest, given or most))
        return 1.0 if given else factor

    def _freeze(self) -> None:
        size, jitter = self.chains.size, self.tuning.jitter
        if self.rungs == 1 and self.gain:
            jitter = strides.jitters(size)
        self.chains = replace(self.chains, size=np.tile(np.median(size, axis=0), (len(size), 1)))
        self.tuning = replace(self.tuning, jitter=jitter)
        self._enter("trial")

    def _judge(self, window: Seen, refusal: Array, spent: float) -> None:
        columns = np.concatenate([window.z, window.log_p[..., None]], axis=2)
        before, (self.disagreement, apart) = self.disagreement, disagreement(columns)
        # A chain in a far tail is cut off for a while; one in another mode, in every trial.
        suspects = np.arange(len(apart)) if self.strays is None else self.strays
        self.strays = suspects[apart[suspects]]
        motionless = self.rungs == 1 and (window.z == window.z[:, :1]).all()
        lasting = len(self.strays) > 0 and self.trial_steps >= STRAY_STEPS
        stuck = self.rungs == 1 and (
            motionless or lasting or self.disagreement > max(1, 0.8 * before)
        )
        last = self.steps >= self.wishes.longest_trial
        slow = last or spent > TEMPER_BY or self.trial_steps >= LONG_TRIAL_STEPS
        if self.disagreement < 1 and not (len(self.strays) or motionless) and self.connected:
            self.finish(agreed=True)
        elif self.rungs == 1 and not self.wishes.temperatures and (stuck or slow):
            self._temper(window.z)
        elif stuck or last:
            self.finish()
        else:
            self._retry(window, refusal)

    def _retry(self, window: Seen, refusal: Array) -> None:
        """Tune again for a longer trial. Slow chains get longer trajectories, and become fewer."""
        self.trial_steps *= 2
        self._enter("tune")
        if self.rungs == 1:
            self.tuning = replace(self.tuning, jitter=np.ones(1))
            own = window.z - window.z.mean(axis=1, keepdims=True)
            self.far = metric.longest_axis(own.reshape(-1, own.shape[2]))
        self._tune(window, refusal)
        if self.trial_steps > STRAY_STEPS and self.rungs == 1:
            self.chains = self.chains[: max(self.wishes.lean_rows, self.wishes.chains or 0)]

    def _temper(self, z: Array) -> None:
        rungs, lowest = self.wishes.temperatures or ladder.FIRST_RUNGS, 0.1
        if not self._binary:
            d, rows = z.shape[2], z - z.mean(axis=(0, 1))
            dense = self.wishes.mass == "auto" and metric.is_correlated(rows.reshape(-1, d))
            same = np.eye(d) if dense else np.ones(d)
            self.tuning, self.chains, _ = metric.reframe(
                self.tuning, self.chains, z, same, cover=True
            )
            lowest = min(lowest, self.tuning.reference.max() ** -2)
        rare = np.isin(np.arange(len(self.chains)), [] if self.strays is None else self.strays)
        rarest_first = np.argsort(~rare, kind="stable")
        places = np.resize(rarest_first, (self._count(rungs), rungs))
        self.chains = self.chains[places, 0]
        self._set_ladder(ladder.first_ladder(rungs, lowest))
        self.trial_steps, self.disagreement, self.strays = 2 * FIRST_TRIAL_STEPS, np.inf, None
        self._enter("tune")

    def _respace(self, refusal: Array) -> bool:
        distances, before = ladder.barriers(refusal), self.rungs
        rungs = self.wishes.temperatures or before
        if self.windows > 2 and not self.wishes.temperatures:
            rungs = ladder.rungs_for(distances.sum(), before)
        beta, nearest = ladder.respace(self.tuning.beta, distances, rungs)
        size = np.exp(np.log(self.chains.size).mean(axis=0))
        self.chains = replace(self.chains, size=np.broadcast_to(size, self.chains.size.shape))
        self.chains = self.chains[
            np.arange(self._count(rungs))[:, None] % len(self.chains), nearest
        ]
        self._set_ladder(beta)
        if rungs != before:
            self.windows, self.trips, self.strays = 1, 0.0, None
        return self.windows > 2 and bool(refusal.std() < 0.1)

    def _set_ladder(self, beta: Array) -> None:
        """Steps widen with heat as they would between two Gaussians."""
        self.tuning = replace(self.tuning, beta=beta)
        if not self._binary:
            stretch = (beta[:, None] + (1 - beta[:, None]) / self.tuning.reference**2) ** -0.5
            self.chains = replace(
                self.chains, stretch=np.broadcast_to(stretch, self.chains.z.shape)
            )
