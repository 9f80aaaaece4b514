"""Plots that several workflows draw."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..envs.env import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = 5
"""The most that a plot shows."""


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=90, layout="tight")


def pairs(sets: Mapping[str, Array], names: Sequence[str]) -> "Figure":
    """Each column against each other, with its histogram on the diagonal, for each set of rows."""
    n, alpha = len(names), 1 / len(sets)
    figure = new_figure(side := 1.6 * n + 1.5, side)
    axes = figure.subplots(n, n, squeeze=False, sharex="col")
    for (i, j), ax in np.ndenumerate(axes):
        if j > i:
            ax.remove()
            continue
        for label, points in sets.items():
            if j == i:
                histogram(ax, points[:, i], label=label, alpha=alpha)
                ax.set_yticks([])
                ax.set_title(names[i], fontsize="medium", parse_math=False)
            else:
                ax.plot(points[:, j], points[:, i], ".", markersize=1.5, alpha=0.3)
        ax.set_xlabel(names[j] if i == n - 1 else "", parse_math=False)
        ax.set_ylabel(names[i] if j == 0 < i else "", parse_math=False)
    if len(sets) > 1:
        figure.legend(*axes[0, 0].get_legend_handles_labels())
    return figure


def histogram(ax: Any, values: Array, **how: Any) -> None:
    low, high = np.quantile(values.astype(float), [0.001, 0.999])
    margin = 0.5 * (low == high) + 1e-9 * abs(high)
    edges = np.linspace(low - margin, high + margin, 51)
    ax.stairs(*np.histogram(values, edges, density=True), fill=True, **how)
