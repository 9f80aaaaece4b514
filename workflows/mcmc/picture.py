"""Trace and pair plots. Draws are [chain, draw, column], with log p last."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...envs.env import Array
from ...learners.draws import at_random

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS, CHAINS, POINTS, PAIR_POINTS = 5, 4, 1000, 5000


def choose(table: dict[str, Array], fixed: Sequence[int]) -> list[int]:
    """The first columns, and the one with the worst R-hat."""
    free = np.setdiff1d(np.arange(len(table["rhat"]) - 1), fixed)
    if not len(free):
        return [0]
    worst = free[np.nan_to_num(table["rhat"][free]).argmax()]
    return sorted({int(worst), *free[free != worst][: COLUMNS - 1].tolist()})


def trace(draws: Array, names: Sequence[str], shown: list[int], thin: int) -> "Figure":
    """For each column, a few chains over time beside the histogram of all."""
    columns = [*shown, -1]
    figure = _figure(9, 1.3 * len(columns) + 0.4)
    axes = figure.subplots(len(columns), 2, width_ratios=(4, 1), sharey="row")
    at = np.arange(0, draws.shape[1], 1 + draws.shape[1] // POINTS)
    for (left, right), column in zip(axes, columns, strict=True):
        left.plot((at + 1) * thin, draws[:CHAINS, at, column].T, linewidth=0.5, alpha=0.7)
        left.set_ylabel(names[column], parse_math=False)
        _histogram(right, draws[:, at, column].ravel(), orientation="horizontal")
        right.set_xticks([])
    axes[-1, 0].set_xlabel(f"step, in {min(CHAINS, len(draws))} of {len(draws)} chains")
    return figure


def pairs(draws: Array, names: Sequence[str], shown: list[int]) -> "Figure":
    """Each column against each other, with its histogram on the diagonal."""
    rng, n = np.random.default_rng(0), len(shown)
    points = at_random(draws, PAIR_POINTS, rng)
    figure = _figure(side := 1.6 * n + 1.5, side)
    axes = figure.subplots(n, n, squeeze=False, sharex="col")
    for (i, j), ax in np.ndenumerate(axes):
        if j > i:
            ax.remove()
        elif j == i:
            _histogram(ax, points[:, shown[i]])
            ax.set_yticks([])
            ax.set_title(names[shown[i]], fontsize="medium", parse_math=False)
        else:
            ax.plot(points[:, shown[j]], points[:, shown[i]], ".", markersize=1.5, alpha=0.3)
        ax.set_xlabel(names[shown[j]] if i == n - 1 else "", parse_math=False)
        ax.set_ylabel(names[shown[i]] if j == 0 < i else "", parse_math=False)
    return figure


def _histogram(ax: Any, values: Array, **how: str) -> None:
    low, high = np.quantile(values.astype(float), [0.001, 0.999])
    margin = 0.5 * (low == high) + 1e-9 * abs(high)
    ax.stairs(*np.histogram(values, np.linspace(low - margin, high + margin, 51)), fill=True, **how)


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=90, layout="tight")
