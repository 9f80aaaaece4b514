"""The unit in which samples travel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..envs.env import Array
from ..envs.space import ranges


@dataclass(frozen=True)
class Credit:
    """What an update counts as, where it is not one step on its batch's samples."""

    steps: int
    samples: int
    paused_seconds: float
    """Spent compiling, which is outside the budget."""
    last: bool = False
    """Whether more updates would do no good."""


@dataclass(frozen=True, eq=False)
class Block:
    """Samples of unequal length, packed end to end.

    Sample i has the entry `i` of each array in `items`, and the entries
    `offsets[i]:offsets[i + 1]` of each array in `rows`. `items["length"]` counts those.
    """

    items: dict[str, Array]
    rows: dict[str, Array]

    def __len__(self) -> int:
        return len(self.items["length"])

    @cached_property
    def offsets(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.items["length"])])

    @classmethod
    def of(cls, **items: Array) -> Self:
        """Samples that have no rows."""
        return cls(items | {"length": np.zeros(len(next(iter(items.values()))), int)}, {})

    def with_items(self, **items: Array) -> Self:
        """The same samples with more, or other, per-sample arrays."""
        return type(self)(self.items | items, self.rows)

    def select(self, index: Array) -> Self:
        """A copy of the samples at these positions, or where this mask is true."""
        rows = ranges(self.offsets[:-1][index], self.items["length"][index])
        return type(self)(
            {name: array[index] for name, array in self.items.items()},
            {name: array.take(rows, axis=0) for name, array in self.rows.items()},
        )

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        """One block with the samples of several."""
        return cls(
            {name: np.concatenate([b.items[name] for b in blocks]) for name in blocks[0].items},
            {name: np.concatenate([b.rows[name] for b in blocks]) for name in blocks[0].rows},
        )
