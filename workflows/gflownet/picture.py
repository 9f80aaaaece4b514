"""The picture that a run ends with."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...envs import HyperGrid
from ...envs.env import Array
from .exact import ExactTarget

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_POINTS = 5000
LOWEST = 1e-12


def against_target(exact: ExactTarget, learned: Array) -> "Figure":
    """The target and the sampler side by side, and each object's probability under both."""
    target, env = exact.probabilities, exact.env
    is_grid = isinstance(env, HyperGrid) and env.dim > 1
    figure, axes = _figure(3 if is_grid else 2)
    if isinstance(env, HyperGrid) and is_grid:
        x, y = exact.space.states[exact.space.terminal, :2].T
        maps = [np.histogram2d(y, x, env.side, weights=p)[0] for p in (target, learned)]
        for ax, title, mass in zip(axes, ("Target", "Learned"), maps, strict=False):
            ax.imshow(mass, origin="lower", cmap="magma", vmin=0, vmax=np.max(maps))
            ax.set(title=title, xlabel="coordinate 0", ylabel="coordinate 1")
            ax.locator_params(integer=True)
    else:
        order = np.argsort(-target, kind="stable")
        ranks = np.unique(np.geomspace(1, len(order), 500).round().astype(int))
        for label, p, style in (("target", target, "k-"), ("learned", learned, "C1--")):
            axes[0].semilogx(ranks, np.cumsum(p[order])[ranks - 1], style, label=label)
        axes[0].set(xlabel="the best k objects", ylabel="their total probability")
        axes[0].legend(frameon=False)
    shown = np.flatnonzero(target > LOWEST)
    shown = np.random.default_rng(0).permutation(shown)[:MAX_POINTS]
    _diagonal(axes[-1], target[shown], np.maximum(learned[shown], LOWEST))
    axes[-1].set(xscale="log", yscale="log", xlabel="target R(x)/Z", ylabel="learned probability")
    axes[-1].set_title(f"Exact TV {exact.total_variation(learned):.3f}")
    return figure


def against_reward(log_rewards: Array, log_ratios: Array, log_z: float) -> "Figure":
    """For a space too large to list: the rewards of samples, and how their chances follow them."""
    figure, (left, right) = _figure(2)
    positive = np.isfinite(log_rewards)
    left.hist(log_rewards[positive], bins=40)
    left.set(
        xlabel="log R(x)",
        ylabel="samples",
        title=f"{positive.sum() / max(len(positive), 1):.1%} of samples have R > 0",
    )
    _diagonal(right, log_rewards[positive][:MAX_POINTS], log_ratios[positive][:MAX_POINTS] + log_z)
    right.set(xlabel="log R(x)", ylabel="log Z + log P_F − log P_B", title="Exact on the diagonal")
    return figure


def _figure(panels: int) -> tuple["Figure", Any]:
    from matplotlib.figure import Figure  # slow to import, and needed only at the end

    figure = Figure(figsize=(3.8 * panels, 3.6), dpi=110, layout="constrained")
    return figure, figure.subplots(1, panels)


def _diagonal(ax: Any, x: Array, y: Array) -> None:
    ax.plot(x, y, ".", markersize=3, alpha=0.4)
    if len(x):
        ax.plot([x.min(), x.max()], [x.min(), x.max()], "k-", linewidth=0.8)
