"""A policy's exact distribution over objects, and its distance from the target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...envs import Env, StateSpace
from ...envs.env import Array
from ...models import Policy

STATES_PER_PASS = 2048


def stop_probabilities(env: Env, space: StateSpace, policy: Policy) -> Array:
    """The chance that the policy ends at each state, by dynamic programming over the graph."""
    chunks = np.split(space.states, range(STATES_PER_PASS, len(space.states), STATES_PER_PASS))
    return space.stop_probabilities(policy.probabilities(env, chunk) for chunk in chunks)


@dataclass(frozen=True, eq=False)
class ExactTarget:
    """R/Z over every object, in the order of `space.terminal`."""

    env: Env
    space: StateSpace
    log_rewards: Array

    @cached_property
    def log_z(self) -> float:
        return float(np.logaddexp.reduce(self.log_rewards))

    @cached_property
    def probabilities(self) -> Array:
        return np.asarray(np.exp(self.log_rewards - self.log_z))

    def some_log_rewards(self) -> Array:
        """About a thousand, and log Z: enough to notice that the reward has been edited."""
        return np.append(self.log_rewards[:: 1 + len(self.log_rewards) // 1024], self.log_z)

    def learned(self, policy: Policy) -> Array:
        """The policy's own probability of each object."""
        return np.asarray(stop_probabilities(self.env, self.space, policy)[self.space.terminal])

    def total_variation(self, learned: Array) -> float:
        return float(np.abs(learned - self.probabilities).sum() / 2)

    def mean_reward(self, probabilities: Array) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float((probabilities * np.exp(self.log_rewards)).sum())
