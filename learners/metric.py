"""Mass matrices, from the spread of positions and of gradients.

With C = Cov x and G = Cov ∇log p, the Σ that solves Σ G Σ = C is a Gaussian's covariance exactly,
even from chains that have yet to reach it. Arrays are [chain, snapshot, d].
"""

from dataclasses import replace

import numpy as np

from ..envs.env import Array
from ..models.chains import Chains, Tuning

MOST_GROWTH = 2.0
"""No scale exceeds the positions' own spread by more than this, as where there is no gradient."""
MAX_DENSE = 1024
TYPICAL = 0.9


def scales(x_variance: Array, grad_variance: Array) -> Array:
    """The diagonal of Σ^½. It is 0 where nothing moved."""
    product = np.maximum(x_variance * grad_variance, MOST_GROWTH**-4)
    return np.asarray(np.sqrt(x_variance / np.sqrt(product)))


def deviations(x: Array, grad: Array) -> tuple[Array, Array]:
    """Rows about each chain's own mean, so that separate modes do not count as width.

    Outlying rows shrink, x and gradient alike, which leaves Σ exact for a Gaussian.
    """
    parts = [(a - a.mean(axis=1, keepdims=True)).reshape(-1, a.shape[2]) for a in (x, grad)]
    weight = np.ones(len(parts[0]))
    for part in parts:
        sample = np.abs(part[:: 1 + len(part) // 1024])
        length = np.abs(part / (np.quantile(sample, TYPICAL, axis=0) + 1e-100)).max(axis=1)
        weight = np.minimum(weight, (np.quantile(length, TYPICAL) + 1e-100) / (length + 1e-100))
    return parts[0] * weight[:, None], parts[1] * weight[:, None]


def is_correlated(x: Array) -> bool:
    """Whether a dense matrix would shorten trajectories by more than chance suggests."""
    n, d = x.shape
    if d > MAX_DENSE or (noise := np.sqrt(4 * d / n)) > 0.8:
        return False
    low, *_, high = np.linalg.eigvalsh(_covariance(x / _spread(x)))[[0, -1]]
    return bool(high > low * (1.5 * (1 + noise) / (1 - noise)) ** 2)


def whitening(x: Array, grad: Array, dense: bool) -> Array:
    """From `deviations`: A with AᵀA = Σ, or its diagonal."""
    diagonal = scales(_spread(x) ** 2, np.square(grad).mean(axis=0))
    diagonal = np.where(x.any(axis=0), diagonal, 1.0)
    if not dense:
        return diagonal
    ridge = np.eye(len(diagonal)) * (1e-10 if len(x) > 4 * len(diagonal) else 0.1)
    c, g = _covariance(x / diagonal) + ridge, _covariance(grad * diagonal) + ridge
    values, vectors = np.linalg.eigh(c)
    root = vectors * np.sqrt(np.maximum(values, 1e-10))
    products, turn = np.linalg.eigh(root.T @ g @ root)
    return np.asarray((root @ turn * np.maximum(products, MOST_GROWTH**-4) ** -0.25).T * diagonal)


def longest_axis(z: Array) -> float:
    """The greatest standard deviation in any direction, less what chance adds to it."""
    (first, second), direction = np.array_split(z, 2), _spread(z) ** 4
    for _ in range(8):
        direction = first.T @ (first @ (direction / np.abs(direction).max(initial=1e-300)))
    along = second @ direction / (np.linalg.norm(direction) + 1e-300)
    return float(max(np.sqrt(np.square(along).mean()), _spread(z).max()))


def reframe(
    tuning: Tuning, chains: Chains, z: Array, change: Array, cover: bool = False
) -> tuple[Tuning, Chains, Array]:
    """Apply a change to the mass matrix, and fit q to the snapshots `z`, a little wider.

    A dense matrix is also turned so that q is diagonal; the whole change is returned. With
    `cover`, q reaches even a mode that only one chain has found.
    """
    centre = z.mean(axis=(0, 1))
    if change.ndim == 2 or tuning.scale.ndim == 2:
        change = change if change.ndim == 2 else np.diag(change)
        rows = undo(z - centre, change).reshape(-1, len(centre))
        change = np.linalg.eigh(rows.T @ rows)[1].T @ change
    new = undo(z - centre, change)
    width = new.std(axis=(0, 1)) * (1 + len(centre) ** -0.5 / 2)
    if cover:
        width = np.maximum(width, np.abs(new.mean(axis=1)).max(axis=0) / 2)
    tuning = replace(
        tuning,
        shift=tuning.shift + apply(centre, tuning.scale),
        scale=apply(change, tuning.scale),
        reference=np.where(width > 0, width, 1.0),
    )
    return tuning, replace(chains, z=undo(chains.z - centre, change)), change


def apply(z: Array, scale: Array) -> Array:
    """A scale is a matrix or its diagonal."""
    return np.asarray(z * scale if scale.ndim == 1 else z @ scale)


def undo(x: Array, scale: Array) -> Array:
    return np.asarray(x / scale if scale.ndim == 1 else x @ np.linalg.inv(scale))


def _spread(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.square(rows).mean(axis=0)) + 1e-100)


def _covariance(rows: Array) -> Array:
    return np.asarray(rows.T @ rows / len(rows))
