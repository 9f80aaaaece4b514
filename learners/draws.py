"""Draws, evenly thinned to fit a cap."""

import math

import numpy as np

from ..envs.env import Array

RESERVED_BYTES = 2**31
"""Address space to take at once. It costs memory only as it is written."""


class Draws:
    """Holds the steps that complete a multiple of `thin`, as [draw, column, chain]."""

    def __init__(self, first: Array, max_bytes: float, thin: int = 1) -> None:
        """Begin with these draws, which may be none."""
        self._draw_bytes = math.prod(first.shape[1:]) * first.itemsize
        self.capacity = max(2, int(max_bytes // self._draw_bytes))
        while len(first) > self.capacity:
            first, thin = first[1::2], thin * 2
        self._buffer, self._count, self.thin = first.copy(), len(first), thin

    @property
    def kept(self) -> Array:
        return self._buffer[: self._count]

    def make_room(self, steps: int) -> None:
        """Thin so that a run of this many steps in all would fit."""
        if not self._count:
            self.thin = max(self.thin, math.ceil(steps / self.capacity))
        while steps // self.thin > self.capacity:
            self._count, self.thin, done = self._count // 2, self.thin * 2, 0
            while done < self._count:  # in stretches that do not overlap, which need no copy
                end = min(2 * done + 1, self._count)
                self._buffer[done:end], done = self._buffer[2 * done + 1 : 2 * end : 2], end

    def add(self, parts: list[Array]) -> None:
        """The next draws, with the chains in several parts."""
        end = self._count + len(parts[0])
        if end > len(self._buffer):
            kept, room = (
                self.kept,
                min(self.capacity, max(4 * end, RESERVED_BYTES // self._draw_bytes)),
            )
            self._buffer = np.empty((room, *kept.shape[1:]), kept.dtype)
            self.kept[:] = kept
        np.concatenate(parts, axis=2, out=self._buffer[self._count : end])
        self._count = end


def by_chain(draws: Array) -> Array:
    """A view as [chain, draw, column]."""
    return draws.transpose(2, 0, 1)


def at_random(draws: Array, n: int, rng: np.random.Generator) -> Array:
    """`n` rows of [chain, draw, column], with replacement."""
    return draws[tuple(rng.integers(size, size=n) for size in draws.shape[:2])]
