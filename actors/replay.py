"""The newest samples, in arrays that are allocated once."""

import numpy as np

from ..envs.env import Array
from ..envs.space import ranges
from ..models import Block

CAPACITY = 100_000
ROW_BYTES = 64 * 2**20


class ReplayBuffer:
    """A ring of samples beside a ring of their rows. When either is full, the oldest make way."""

    def __init__(self, like: Block, capacity: int = CAPACITY, row_bytes: int = ROW_BYTES) -> None:
        row_size = sum(array[:1].nbytes for array in like.rows.values())
        self._capacity, self._row_capacity = capacity, row_bytes // max(row_size, 1)
        self._items = {name: _ring(array, capacity) for name, array in like.items.items()}
        self._rows = {name: _ring(array, self._row_capacity) for name, array in like.rows.items()}
        self._first_row = np.zeros(capacity, dtype=np.int64)
        self._oldest = self._added = self._rows_added = 0

    def __len__(self) -> int:
        return self._added - self._oldest

    def add(self, block: Block) -> None:
        """Copy a block in."""
        slots = (self._added + np.arange(len(block))) % self._capacity
        for name, ring in self._items.items():
            ring[slots] = block.items[name]
        self._first_row[slots] = self._rows_added + block.offsets[:-1]
        rows = (self._rows_added + np.arange(block.offsets[-1])) % self._row_capacity
        for name, ring in self._rows.items():
            ring[rows] = block.rows[name]
        self._added += len(block)
        self._rows_added += len(rows)
        self._oldest = max(self._oldest, self._added - self._capacity)
        overwritten = self._rows_added - self._row_capacity
        while len(self) and self._first_row[self._oldest % self._capacity] < overwritten:
            self._oldest += 1

    def read(self, index: Array) -> Block:
        """A copy of these samples, counted from the oldest."""
        slots = (self._oldest + index) % self._capacity
        rows = ranges(self._first_row[slots], self._items["length"][slots]) % self._row_capacity
        return Block(
            {name: ring[slots] for name, ring in self._items.items()},
            {name: ring.take(rows, axis=0) for name, ring in self._rows.items()},
        )


def _ring(like: Array, size: int) -> Array:
    return np.zeros((size, *like.shape[1:]), dtype=like.dtype)
