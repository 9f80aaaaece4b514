"""How many states an actor moves at once: fewer waste calls, and more shorten the chains."""

import math
import time

import torch
from torch import Tensor

from ...envs.density import Density

FEWEST_ROWS, LEAN_ROWS, MOST_ROWS, VALUES, GPU_FACTOR = 8, 256, 1024, 2**14, 32
DRAWS = 256
"""Each chain should have room for this many."""
SLOW_CALL_SECONDS = 4e-4


def rows_for_one(
    density: Density, points: Tensor, megabytes: float, timed: bool
) -> tuple[int, int]:
    """Usually; and where chains mix slowly, and so need length more than number."""
    dim, on_gpu = density.layout.dim, density.device != "cpu"
    factor = GPU_FACTOR if on_gpu else 1
    rows = min(2 ** round(math.log2(factor * VALUES / dim)), factor * MOST_ROWS)
    while rows * DRAWS * (dim + 1) * 8 > megabytes * 1e6 and rows > FEWEST_ROWS:
        rows //= 2
    rows = max(rows, FEWEST_ROWS)
    if on_gpu:
        return rows, rows
    rows = _while_nearly_free(density, points, rows) if timed else min(rows, LEAN_ROWS)
    return rows, min(rows, LEAN_ROWS)


def _while_nearly_free(density: Density, points: Tensor, most: int) -> int:
    """Double the rows for as long as a call's fixed cost is most of it."""

    def seconds(n: int) -> float:
        x, began = points[torch.arange(n) % len(points)], time.perf_counter()
        with torch.no_grad():
            density(x)
        return time.perf_counter() - began

    n = FEWEST_ROWS
    limit = max(SLOW_CALL_SECONDS, 2 * min(seconds(n), seconds(n)))
    while n < most and any(seconds(2 * n) < limit for _ in range(3)):
        n *= 2
    return n
