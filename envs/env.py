"""What Headrace needs to know about a problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .arguments import ARGUMENTS, plain_arguments
from .errors import InputError

Array = NDArray[Any]


class Env(ABC):
    """Objects built step by step, along the edges of a directed acyclic graph.

    A state is a row of integers. Methods take a batch of states, `[n, width]`, and leave it
    unchanged. Besides the abstract methods, define one of

    - `reward(self, objects)`, which returns one number >= 0 for each object, or
    - `log_reward(self, objects)`, which returns its logarithm.

    Either may be a `Reward` instead of a method. `check_env` explains mistakes.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        env = super().__new__(cls)
        vars(env)[ARGUMENTS] = plain_arguments(cls.__init__, args, kwargs)
        return env

    @abstractmethod
    def start(self) -> Array:
        """The state that every trajectory starts from, `[width]`. All states take its dtype."""

    @abstractmethod
    def forward_mask(self, states: Array) -> Array:
        """The allowed actions, bool `[n, moves + 1]`. The last one stops and yields the object."""

    @abstractmethod
    def step(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The children, and the backward actions that return from them. Never asked to stop."""

    @abstractmethod
    def backward_mask(self, states: Array) -> Array:
        """The allowed backward actions, bool `[n, undos]`: one for each edge into the state."""

    @abstractmethod
    def unstep(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The inverse of `step`: the parents, and the forward actions that return from them."""

    @cached_property
    def levels(self) -> int | None:
        """Integer features lie in `range(levels)`, and the default network one-hot encodes them."""
        return None

    def features(self, states: Array) -> Array:
        """What the network sees, `[n, features]`: integer codes (see `levels`) or floats."""
        return states

    def to_objects(self, states: Array) -> Any:
        """Finished states as the user knows them: a list or an array, one entry for each."""
        return states

    def to_states(self, objects: Any) -> Array:
        """The inverse of `to_objects`."""
        start = self.start()
        try:
            given = np.asarray(objects, dtype=np.float64)
        except (TypeError, ValueError):
            given = np.empty(0)
        if given.shape[1:] != start.shape:
            raise InputError(f"{type(self).__name__} expects rows of {len(start)} integers")
        with np.errstate(invalid="ignore"):
            states = np.asarray(objects).astype(start.dtype)
        if (wrong := (states != given).any(axis=1)).any():
            raise InputError(f"{given[wrong][0].tolist()} is not a state of {type(self).__name__}")
        return states

    def scoring(self) -> tuple[Callable[..., Any] | Any, bool]:
        """What scores objects, and whether it returns logarithms."""
        given = [name for name in ("reward", "log_reward") if getattr(self, name, None) is not None]
        if len(given) != 1:
            raise InputError(f"{type(self).__name__} must define one of reward and log_reward")
        return getattr(self, given[0]), given[0] == "log_reward"

    def log_target(self, log_scores: Array) -> Array:
        """log R from the logarithm of raw scores; the place for an exponent or a floor."""
        return log_scores

    def known_states(self) -> Array | None:
        """Finished states with a positive reward, if some are known. Where they are too rare to
        be found by chance, actors also make trajectories backwards from them."""
        return None

    def about(self) -> str | None:
        """A line to print before training, such as what was read from a file."""
        return None

    def fingerprint(self) -> str | None:
        """A digest of any data behind the reward. A run does not resume once it has changed."""
        return None
