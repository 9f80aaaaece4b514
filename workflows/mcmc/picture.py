"""Trace and pair plots. Draws are [chain, draw, column], with log p last."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...envs.env import Array
from ...learners.draws import at_random
from .. import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHAINS, POINTS, PAIR_POINTS = 4, 1000, 5000


def choose(table: dict[str, Array], fixed: Sequence[int]) -> list[int]:
    """The first columns, and the one with the worst R-hat."""
    free = np.setdiff1d(np.arange(len(table["rhat"]) - 1), fixed)
    if not len(free):
        return [0]
    worst = free[np.nan_to_num(table["rhat"][free]).argmax()]
    return sorted({int(worst), *free[free != worst][: figures.COLUMNS - 1].tolist()})


def trace(draws: Array, names: Sequence[str], shown: list[int], thin: int) -> "Figure":
    """For each column, a few chains over time beside the histogram of all."""
    columns = [*shown, -1]
    figure = figures.new_figure(9, 1.3 * len(columns) + 0.4)
    axes = figure.subplots(len(columns), 2, width_ratios=(4, 1), sharey="row")
    at = np.arange(0, draws.shape[1], 1 + draws.shape[1] // POINTS)
    for (left, right), column in zip(axes, columns, strict=True):
        left.plot((at + 1) * thin, draws[:CHAINS, at, column].T, linewidth=0.5, alpha=0.7)
        left.set_ylabel(names[column], parse_math=False)
        figures.histogram(right, draws[:, at, column].ravel(), orientation="horizontal")
        right.set_xticks([])
    axes[-1, 0].set_xlabel(f"step, in {min(CHAINS, len(draws))} of {len(draws)} chains")
    return figure


def pairs(draws: Array, names: Sequence[str], shown: list[int]) -> "Figure":
    """Of some draws at random."""
    points = at_random(draws, PAIR_POINTS, np.random.default_rng(0))
    return figures.pairs({"draws": points[:, shown]}, [names[i] for i in shown])
