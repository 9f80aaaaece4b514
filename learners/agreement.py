"""Whether chains agree, by ArviZ's statistics (Vehtari et al. 2021). Arrays are [chain, draw]."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..envs.env import Array

STRAY, LONG_CHAIN = 1.8, 64
"""A chain whose mean normal score is beyond this kept to the outer 4% of the draws. Each quarter of
a long chain is judged alone."""
WINDOW_RHAT = 1.1


def arviz() -> Any:
    """Imported on first use: it takes a second, and only MCMC needs it."""
    from arviz_stats.base import array_stats

    return array_stats


def normal_scores(draws: Array) -> Array:
    """Rank normalisation as ArviZ does it, with a sort that is ten times faster."""
    flat = draws.ravel()
    order = flat.argsort()
    ordered, scores = flat[order], np.empty(len(flat))
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    scores[order] = _quantiles(len(flat))[edges[:-1] + edges[1:] - 1].repeat(np.diff(edges))
    return scores.reshape(draws.shape)


def split_rhat(scores: Array) -> float:
    """Infinite if each chain is constant and they differ; 1 if nothing differs."""
    if scores.min() == scores.max():
        return 1.0
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(arviz().rhat(scores, method="split"))


def strays(scores: Array) -> Array:
    """Which chains sit apart. One of hundreds hardly moves R-hat, yet may hold the main mode."""
    parts = np.array_split(scores, 4 if scores.shape[1] >= LONG_CHAIN else 1, axis=1)
    return np.asarray(np.any([np.abs(part.mean(axis=1)) > STRAY for part in parts], axis=0))


def cut_off(draws: Array) -> Array:
    """Which chains lie beyond a gap that no chain has spanned, seen from the middle one."""
    low, high = draws.min(axis=1), draws.max(axis=1)
    order, group = low.argsort(), np.zeros(len(draws), dtype=int)
    group[order[1:]] = np.cumsum(low[order[1:]] > np.maximum.accumulate(high[order])[:-1])
    return np.asarray(group != group[order[len(order) // 2]])


def disagreement(columns: Array) -> tuple[float, Array]:
    """For a window of warm-up [chain, snapshot, column]: a figure that is below 1 if the chains
    cover the same ground, and which of them are cut off.

    Modes may lie apart along no one column, so the direction in which the chains' first halves
    differ most is tested on their second halves.
    """
    chains, snapshots, _ = columns.shape
    centred = columns - np.median(columns, axis=(0, 1))
    centred /= np.abs(centred).mean(axis=(0, 1)) + 1e-300
    early, late = np.split(centred, [snapshots // 2], axis=1)
    means = early.mean(axis=1)
    direction = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2][0]
    worst, apart = 0.0, np.zeros(chains, dtype=bool)
    for draws in (late @ direction, *np.moveaxis(columns, 2, 0)):
        scores, part = normal_scores(draws), snapshots / draws.shape[1]
        chance = 3 / (draws.shape[1] / 2) / np.sqrt(chains)
        excess = (split_rhat(scores) ** 2 - 1 - chance) / (WINDOW_RHAT**2 - 1) / part
        worst, apart = max(worst, excess), apart | cut_off(scores)
    return worst, apart


@lru_cache(maxsize=2)
def _quantiles(n: int) -> Array:
    """The normal score of each rank from 1 to n, in half steps for ties."""
    from scipy.special import ndtri

    return np.asarray(ndtri((np.arange(2, 2 * n + 1) / 2 - 3 / 8) / (n + 1 / 4)))
