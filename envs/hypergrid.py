"""The hypergrid of Bengio et al. 2021, *Flow Network based Generative Models*."""

from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from .env import Array, Env
from .errors import InputError
from .settings import Settings


class HyperGrid(Settings, Env):
    """Walk up from the origin, one coordinate at a time, and stop anywhere.

    With a = |x/(side − 1) − 0.5| in each coordinate,
    R(x) = r0 + r1·[all a > 0.25] + r2·[all 0.3 < a < 0.4], which has a mode near each corner.
    """

    dim: int = Field(default=4, ge=1, le=1024)
    """Number of coordinates."""
    side: int = Field(default=20, ge=2, le=1024)
    """Values of each coordinate."""
    r0: float = Field(default=1e-3, ge=0)
    """Reward everywhere. The lower it is, the harder the modes are to find."""
    r1: float = Field(default=0.5, ge=0)
    """Extra reward on the plateau around each corner."""
    r2: float = Field(default=2.0, ge=0)
    """Extra reward on the peak of each plateau."""

    @cached_property
    def levels(self) -> int:
        return self.side

    def start(self) -> Array:
        return np.zeros(self.dim, dtype=np.int16)

    def forward_mask(self, states: Array) -> Array:
        mask = np.ones((len(states), self.dim + 1), dtype=bool)
        mask[:, :-1] = states < self.side - 1
        return mask

    def step(self, states: Array, actions: Array) -> tuple[Array, Array]:
        return states + np.eye(self.dim, dtype=np.int16).take(actions, axis=0), actions

    def backward_mask(self, states: Array) -> Array:
        return states > 0

    def unstep(self, states: Array, actions: Array) -> tuple[Array, Array]:
        return states - np.eye(self.dim, dtype=np.int16).take(actions, axis=0), actions

    def to_objects(self, states: Array) -> Array:
        return states.astype(np.int64)

    def to_states(self, objects: Any) -> Array:
        states = super().to_states(objects)
        if (outside := ((states < 0) | (states >= self.side)).any(axis=1)).any():
            raise InputError(f"{states[outside][0].tolist()} is off a grid of side {self.side}")
        return states

    def reward(self, objects: Array) -> Array:
        # In whole numbers, or rounding would break ties differently on the two sides of the grid.
        unit = self.side - 1
        a = 10 * np.abs(2 * np.asarray(objects, dtype=np.int64) - unit)  # in twentieths of a unit
        plateau, peak = (a > 5 * unit).all(axis=1), ((a > 6 * unit) & (a < 8 * unit)).all(axis=1)
        return np.asarray(self.r0 + self.r1 * plateau + self.r2 * peak)
