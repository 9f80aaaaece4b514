"""Draws, evenly thinned to fit a cap."""

import math

import numpy as np

from ..envs.env import Array


class Draws:
    """Holds the steps that complete a multiple of `thin`, as [chain, draw, column]."""

    def __init__(self, like: Array, max_bytes: float, thin: int = 1) -> None:
        """Begin with the draws in `like`, which may be none."""
        chains, count, columns = like.shape
        self.capacity = max(2, int(max_bytes // (chains * columns * like.itemsize)))
        while count > self.capacity:
            like, count, thin = like[:, 1::2], count // 2, thin * 2
        self._buffer, self._count, self.thin = like.copy(), count, thin

    @property
    def kept(self) -> Array:
        return self._buffer[:, : self._count]

    def make_room(self, steps: int) -> None:
        """Thin so that a run of this many steps in all would fit."""
        if not self._count:
            self.thin = max(self.thin, math.ceil(steps / self.capacity))
        while steps // self.thin > self.capacity:
            for chain in self.kept:
                chain[: self._count // 2] = chain[1::2]
            self._count, self.thin = self._count // 2, self.thin * 2

    def add(self, draws: Array) -> None:
        end = self._count + draws.shape[1]
        if end > self._buffer.shape[1]:  # a cap far above the run's needs must cost nothing
            kept, room = self.kept, min(self.capacity, max(8 * end, 2**27 // draws[:, 0].nbytes))
            self._buffer = np.empty((len(kept), room, kept.shape[2]), kept.dtype)
            self.kept[:] = kept
        self._buffer[:, self._count : end], self._count = draws, end
