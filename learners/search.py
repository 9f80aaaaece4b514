"""The first stage of warm-up, in which each chain finds its way to a mode alone."""

from dataclasses import replace

import numpy as np

from ..envs.env import Array
from ..models.chains import Chains, Seen
from . import metric


def with_own_scales(chains: Chains, window: Seen) -> Chains:
    """Each chain that moved takes its step sizes from what it saw."""
    grad_variance = window.grad.var(axis=1) if window.grad.size else np.zeros(1)
    found = metric.scales(window.z.var(axis=1), grad_variance)[:, None]
    moved = np.asarray(((found > 0) & np.isfinite(found)).all(axis=2))
    size = np.where(moved, 0.5 * found.shape[2] ** -0.25, chains.size)
    return replace(chains, size=size, stretch=np.where(moved[..., None], found, chains.stretch))


def is_under_way(before: Chains, after: Chains, rise: Array) -> bool:
    """Whether many chains' log p still rose by more than chance, or their scales grew."""
    climbing = np.mean(rise > 3 + after.z.shape[2] ** 0.5) > 0.1
    return bool(climbing or np.median(after.stretch / before.stretch, axis=0).max() > 3)


def without_stragglers(chains: Chains, log_p: Array) -> Chains:
    """A mode's mass is about its height times its volume.

    Chains far short of the best are lost on the way, or in a mode of no weight. They restart from
    the others.
    """
    log_mass = log_p + np.log(chains.stretch).sum(axis=(1, 2))
    margin = 15 + 4 * chains.z.shape[2] ** 0.5
    good = log_mass >= np.quantile(log_mass, 0.9, method="higher") - margin
    return chains[np.resize(np.flatnonzero(good), len(good))]
