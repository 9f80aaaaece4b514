"""Finds the values that a column keeps returning to, where a density could grow without bound.

Uniform noise over one cell of the column's grid bounds the likelihood by that of the discrete
values (Theis, van den Oord and Bethge 2016, section 3.1).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .env import Array

TOLERANCE = 0.05
"""How far a value may lie from its grid point, in steps."""
ON_GRID = 0.93
"""The share of values that a grid must hold, not counting the commonest value."""
EVIDENCE = 8
"""With fewer values than this to check, only decimal grids are believed."""
ATOM_SHARE, ATOM_COUNT, ATOM_WIDTH = 0.02, 5, 0.05
NORMAL_90 = 1.6448536269514722


@dataclass(frozen=True)
class Profile:
    """What a sample shows of one column."""

    shift: float
    scale: float
    grid: float
    """Values are `origin + k · grid` for whole k. 0 if they are not."""
    origin: float
    step: float
    """The width of noise that dequantises: the grid's, or more around atoms."""
    atoms: list[float]
    """Values that recur far more often than the grid explains."""


def profile(sample: Array) -> Profile:
    """The scale is the 90th percentile of the distances from the median that are not 0, divided
    by a standard Gaussian's."""
    shift = float(np.median(sample))
    away = np.abs(sample[sample != shift] - shift)
    scale = float(np.quantile(away, 0.9)) / NORMAL_90 if len(away) else 1.0
    # Values that differ only by rounding error count as one.
    cells = np.clip((sample - shift) / scale, -1e30, 1e30).round(9)
    _, first, counts = np.unique(cells, return_index=True, return_counts=True)
    values = sample[first]
    grid, origin = _find_grid(values, counts) if len(values) > 1 else (0.0, 0.0)
    width = 10.0 ** math.floor(math.log10(ATOM_WIDTH * scale))
    atoms = values[counts >= max(ATOM_COUNT, ATOM_SHARE * len(sample))]
    if len(atoms) and grid < width / 2:
        return Profile(shift, scale, grid, origin, width, atoms.tolist())
    return Profile(shift, scale, grid, origin, grid, [])


def snap(x: Array, grid: float, origin: float) -> Array:
    """The nearest grid points: integers on a grid of integers, and clean decimals on decimals."""
    x = np.rint((x - origin) / grid) * grid + origin + 0.0
    places = next(
        (p for p in range(12) if (round(grid, p), round(origin, p)) == (grid, origin)), -1
    )
    if places == 0 and (np.abs(x) < 2**53).all():
        return x.astype(np.int64)
    return x if places < 0 else x.round(places)


def _find_grid(values: Array, counts: Array) -> tuple[float, float]:
    """The coarsest grid that holds nearly all of a column, given its sorted distinct values."""
    mode, others = float(values[counts.argmax()]), counts.sum() - counts.max()
    finest = 64 * np.spacing(np.median(np.abs(values)))
    for step, origin in _candidates(values, counts, mode, others >= EVIDENCE):
        places = (values - origin) / step
        cells = np.rint(places)
        near = np.abs(places - cells) < TOLERANCE
        held = counts[near & (cells != cells[counts.argmax()])].sum()
        if step > finest and near[counts.argmax()] and held >= ON_GRID * others:
            return step, origin
    return 0.0, 0.0


def _candidates(
    values: Array, counts: Array, mode: float, use_gaps: bool
) -> Iterator[tuple[float, float]]:
    """Steps and origins to try: the usual gaps between neighbours, and powers of ten below them."""
    weights = np.minimum(counts[1:], counts[:-1])
    gaps = np.quantile(np.diff(values), [0.5, 0.1, 0], weights=weights, method="inverted_cdf")
    top = math.floor(math.log10(gaps[0] * (1 + 2 * TOLERANCE)))
    decimals = [(float(f"1e{power}"), 0.0) for power in range(top, top - 6, -1)]
    for gap in sorted(set(gaps.tolist()), reverse=True) if use_gaps else ():
        step = _refine(values - mode, gap)
        yield from (decimal for decimal in decimals if decimal[0] > step)
        for clean in (float(f"{step:.2g}"), 1 / max(1, round(1 / step))):
            if math.isclose(clean, step, rel_tol=1e-3):
                yield clean, 0.0
        yield step, mode
    yield from decimals


def _refine(offsets: Array, step: float) -> float:
    """Corrects a step that is slightly off, on ever more distant multiples of it."""
    for reach in 4 ** np.arange(1, 9):
        near = offsets[slice(*np.searchsorted(offsets, [-reach * step, reach * step]))]
        k = np.rint(near / step)
        if (fits := (k != 0) & (np.abs(near / step - k) < 0.25)).any():
            step = float(np.median(near[fits] / k[fits]))
        if len(near) == len(offsets):
            break
    return step
