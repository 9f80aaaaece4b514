"""The edges out of and into a batch of states, derived from an environment's steps and masks."""

from typing import NamedTuple

import numpy as np

from .env import Array, Env


class Edges(NamedTuple):
    """Edge i leaves `states[row[i]]` by `action[i]` for `other[i]`; `inverse[i]` leads back."""

    row: Array
    action: Array
    other: Array
    inverse: Array


def edges_out(env: Env, states: Array) -> Edges:
    """Every move from these states. Stopping is not an edge."""
    row, action = np.nonzero(env.forward_mask(states)[:, :-1])
    return Edges(row, action, *follow(env, states[row], action))


def edges_in(env: Env, states: Array) -> Edges:
    """Every move into these states. Parallel edges count separately."""
    row, action = np.nonzero(env.backward_mask(states))
    return Edges(row, action, *follow(env, states[row], action, backward=True))


def follow(env: Env, states: Array, actions: Array, backward: bool = False) -> tuple[Array, Array]:
    """`step` or `unstep`, keeping the states' dtype and sparing the user an empty batch."""
    if not len(states):
        return states, actions
    others, inverse = (env.unstep if backward else env.step)(states, actions)
    return np.asarray(others, dtype=states.dtype), np.asarray(inverse, dtype=np.int64)
