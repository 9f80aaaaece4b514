"""A tempering ladder that spaces itself (Syed et al. 2022). β falls from 1 at rung 0 to 0."""

import math

import numpy as np

from ..envs.env import Array

FEWEST_RUNGS, FIRST_RUNGS, MOST_RUNGS = 4, 16, 64


def first_ladder(rungs: int, lowest: float) -> Array:
    """Geometric down to `lowest`, and then q itself."""
    return np.append(np.geomspace(1, lowest, rungs - 1), 0.0)


def barriers(refusal: Array) -> Array:
    """The distance between neighbours. A refusal rate is that, but saturates at 1."""
    from scipy.special import erfinv

    return np.asarray(erfinv(refusal.clip(1e-3, 0.999)) * 2 / math.sqrt(math.pi))


def rungs_for(barrier: float, now: int) -> int:
    """A power of two near twice the whole distance, which makes most round trips for its cost."""
    if barrier <= now <= 4 * barrier:
        return now
    return int(np.clip(2 ** math.ceil(math.log2(1.5 * barrier)), FEWEST_RUNGS, MOST_RUNGS))


def respace(beta: Array, distances: Array, rungs: int) -> tuple[Array, Array]:
    """Evenly distant rungs, and the old rung that is nearest to each."""
    along = np.append(0.0, distances.cumsum())
    place = np.interp(np.linspace(0, along[-1], rungs), along, np.arange(len(beta)))
    offset = beta[-2] / 2  # log β is the smoother, down to here
    new = np.exp(np.interp(place, np.arange(len(beta)), np.log(beta + offset))) - offset
    new[[0, -1]] = 1.0, 0.0
    return new, place.round().astype(int)
