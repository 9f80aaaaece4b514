"""How long a frozen kernel's steps and trajectories are."""

import math

import numpy as np

from ..envs.env import Array

JITTERS, CAUTIOUS_JITTERS = 122, 6


def trajectory(size: float, longest: float, shortest: float, most: int) -> tuple[int, int, float]:
    """The fewest and most leapfrog steps, and a factor on their size, given the target's axes.

    A quarter of a period along the longest axis forgets where it began, and the factor makes whole
    steps add up to that. Lengths vary as far as the axes do, so that none always swings back.
    """
    exact = math.pi / 4 / math.asin(min(size / longest / 2, 1.0))
    leaps = math.ceil(min(exact, most) - 0.15)
    spread = round(leaps * min(max(longest / shortest - 1, 0), 1) / 2 - 0.01)
    return (
        leaps - spread,
        leaps + spread,
        min(1, 2 * longest * math.sin(math.pi / 4 / leaps) / size),
    )


def jitters(sizes: Array) -> Array:
    """Factors on the median step size that spread like the chains' own, and a few smaller ones.

    They vary little on a round target and widely on a funnel, whose neck then stays open.
    """
    factors = sizes / np.median(sizes)
    usual = np.quantile(factors, (np.arange(JITTERS) + 0.5) / JITTERS)
    least = min(usual[0] / 10, factors.min() / 2)
    return np.append(usual, np.geomspace(usual[0], least, CAUTIOUS_JITTERS))
