"""R-hat, effective sample sizes and standard errors."""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...envs.env import Array
from ...learners.agreement import arviz, normal_scores, split_rhat, strays
from ..embedded import usable_cpus

FEWEST_DRAWS = 8
FIGURES = ("mean", "sd", "mcse", "ess_bulk", "ess_tail", "rhat")


def diagnose(draws: Array, fixed: Sequence[int], binary: bool) -> dict[str, Array]:
    """Each of FIGURES for each column of [chain, draw, column], and the chains that stray.

    The last column is log p. It, binary variables and those in `fixed` are allowed to be constant.
    """
    last = draws.shape[2] - 1

    def of(column: int) -> list[float]:
        values = np.ascontiguousarray(draws[:, :, column])
        moments = [values.mean(dtype=float), values.std(dtype=float)]
        if values.shape[1] < FEWEST_DRAWS:
            return [*moments, math.nan, 0, 0, math.inf, 0]
        if column in fixed or values.min() == values.max():
            stuck = column not in fixed and column != last and not binary
            return [*moments, 0, *([0, 0, math.inf] if stuck else [math.nan] * 3), 0]
        return [*moments, *_statistics(values, two_valued=binary and column != last)]

    # ArviZ mutes warnings for a moment. From several threads, that could leave them all muted.
    with warnings.catch_warnings(), ThreadPoolExecutor(min(usable_cpus(), 8)) as pool:
        table = np.array(list(pool.map(of, range(last + 1))), dtype=float)
    return dict(zip((*FIGURES, "strays"), table.T, strict=True))


def standard_error(values: Array) -> float:
    """Of the mean of [chain, draw]."""
    if (spread := values.std(dtype=float)) == 0:
        return 0.0
    scaled = (values - values.mean(dtype=float)) / spread  # ArviZ takes tiny ranges for constants
    return float(spread * arviz().mcse(scaled, method="mean"))


def extremes(table: dict[str, Array], draws: int) -> dict[str, float]:
    """The worst figures of any parameter. If all are constant, the chains agree."""
    return {
        "rhat_max": float(np.fmax.reduce(table["rhat"][:-1], initial=1.0)),
        "ess_min": float(np.nan_to_num(np.fmin.reduce(least_ess(table)[:-1]), nan=draws)),
    }


def least_ess(table: dict[str, Array]) -> Any:
    return np.fmin(table["ess_bulk"], table["ess_tail"])


def _statistics(values: Array, two_valued: bool) -> list[float]:
    """ArviZ's defaults: rank-normalised R-hat, plain and folded, and bulk and tail ESS."""
    if values.shape[1] % 2:  # splitting a chain leaves out its middle draw
        values = np.delete(values, values.shape[1] // 2, axis=1)
    if two_valued:  # ranks would change nothing, and there are no tails
        ess = float(arviz().ess(values, method="mean"))
        return [values.std() / math.sqrt(ess), ess, math.nan, split_rhat(values.astype(float)), 0]
    scores = normal_scores(values)
    rhat = max(split_rhat(scores), split_rhat(normal_scores(np.abs(values - np.median(values)))))
    bulk = float(arviz().ess(scores, method="mean"))
    tail = float(arviz().ess(values, method="tail", prob=(0.05, 0.95)))
    return [standard_error(values), bulk, tail, rhat, strays(scores).sum()]
