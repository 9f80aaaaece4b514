"""Holds rows out without a seed, evenly over the file, and with copies of a row kept together."""

import numpy as np

from .env import Array
from .keys import state_keys
from .sources import Source

GOLDEN = np.uint32(0x9E3779B9)
"""2³²/φ. Its multiples modulo 2³² spread evenly, and fall in step with no period."""
MOSTLY_DISTINCT = 0.75
FEW_COPIES, COMMON = 5, 0.002
"""A row with more copies, in number and in share, belongs in every part."""


def split(rows: Array, leaders: Array, validation: int, test: int) -> list[Array]:
    """The rows for training, validation and test. Those with one leader share a part."""
    rank = (leaders.astype(np.uint32) + np.uint32(1)) * GOLDEN
    ends = [test, test + validation]
    low, high = np.partition(rank, ends)[ends]
    return [rows[rank >= high], rows[(low <= rank) & (rank < high)], rows[rank < low]]


def find_leaders(source: Source, rows: Array, columns: Array) -> tuple[Array, list[str]]:
    """For each row the position of its first copy, and a note on the copies.

    Where many rows repeat, or one row often, that is taken to be natural and each leads itself.
    """
    keys = np.empty(len(rows), np.uint64)
    for span, block in source.blocks(rows, columns):
        keys[span] = state_keys(block + np.float64(0))  # which also turns −0 into 0
    order = np.argsort(keys, kind="stable")
    keys.sort()
    copies = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    leaders = np.arange(len(rows), dtype=np.int32)
    if not len(copies):
        return leaders, []
    note = f"{len(copies):,} of the rows repeat an earlier one"
    if len(copies) > (1 - MOSTLY_DISTINCT) * len(rows):
        return leaders, [f"{note}: so many that they are split like independent draws."]
    first, end = (np.searchsorted(keys, keys[copies], side) for side in ("left", "right"))
    few = end - first <= max(FEW_COPIES, COMMON * len(rows))
    leaders[order[copies[few]]] = order[first[few]]
    common = "" if few.all() else ", except those of a common row"
    return leaders, [f"{note}; copies are kept in the same part of the split{common}."]
