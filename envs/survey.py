"""The shape of a problem, measured by random walks. Defaults follow from it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .edges import follow
from .env import Array, Env
from .errors import InputError

MAX_STEPS = 4096
WALKS = 64


@dataclass(frozen=True)
class Shape:
    """What a network factory is told about an environment."""

    features: int
    """Columns of `Env.features`."""
    levels: int | None
    """Values that each integer feature takes; `None` for features that are plain numbers."""
    forward_actions: int
    """Columns of the forward mask, the stop action included."""
    backward_actions: int
    """Columns of the backward mask."""
    depth: int
    """Moves in the longest trajectory that was seen."""
    log_states: float
    """A rough estimate of the logarithm of the number of states."""

    @property
    def is_tree(self) -> bool:
        """Whether each object has a single trajectory."""
        return self.backward_actions == 1

    @property
    def inputs(self) -> int:
        """Numbers in a state's features, once they are one-hot."""
        return self.features * (self.levels or 1)


def survey(env: Env) -> Shape:
    """Measure an environment without calling its reward. The result is the same every time.

    The size is Knuth's estimator, extended to graphs: along a uniform walk, the product of
    (children of a state) / (parents of the next) is unbiased for the states at that depth.
    """
    start = env.start()[None]
    log_weight, log_states, depth = np.zeros(WALKS), 0.0, 0
    for walkers, states, options in random_walks(env, np.repeat(start, WALKS, axis=0)):
        log_weight[walkers] += np.log(options / env.backward_mask(states).sum(axis=1))
        at_depth = np.logaddexp.reduce(log_weight[walkers]) - np.log(WALKS)
        log_states, depth = float(np.logaddexp(log_states, at_depth)), depth + 1
    features = env.features(start)
    return Shape(
        features=features.shape[1],
        levels=env.levels if features.dtype.kind in "iu" else None,
        forward_actions=env.forward_mask(start).shape[1],
        backward_actions=env.backward_mask(start).shape[1],
        depth=depth,
        log_states=log_states,
    )


def random_walks(
    env: Env, states: Array, backward: bool = False
) -> Iterator[tuple[Array, Array, Array]]:
    """Walk uniformly for as long as there is a move.

    Yields, after each step: which walks go on, their states, and how many moves they chose from.
    """
    rng, walkers = np.random.default_rng(0), np.arange(len(states))
    for _ in range(MAX_STEPS + 1):
        mask = env.backward_mask(states) if backward else env.forward_mask(states)[:, :-1]
        if not (moving := mask.any(axis=1)).any():
            return
        walkers, mask = walkers[moving], mask[moving]
        actions = np.where(mask, rng.random(mask.shape), -1).argmax(axis=1)
        states, _ = follow(env, states[moving], actions, backward)
        yield walkers, states, mask.sum(axis=1)
    raise too_long(env, states[0])


def too_long(env: Env, state: Array) -> InputError:
    """The error for a trajectory that does not end."""
    return InputError(
        f"A trajectory of {type(env).__name__} passed the limit of {MAX_STEPS} steps, at state "
        f"{state.tolist()!s:.200}. Either the states form a cycle or the objects are too large."
    )
