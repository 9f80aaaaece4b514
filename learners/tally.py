"""How many different objects a run has met, and the best of them, in bounded memory."""

from dataclasses import dataclass

import numpy as np

from ..envs.env import Array
from ..envs.keys import distinct, state_keys

BEST = 100
KEPT_KEYS = 2**16


@dataclass
class Tally:
    """Counts exactly up to KEPT_KEYS objects. Beyond, the smallest hashes estimate it to 0.4%."""

    keys: Array
    best_states: Array
    best_log_rewards: Array

    @classmethod
    def empty(cls, start: Array) -> "Tally":
        return cls(np.empty(0, dtype=np.uint64), start[None][:0], np.empty(0))

    def add(self, states: Array, log_rewards: Array) -> None:
        """Note some finished states."""
        keys = _scramble(state_keys(states))
        keys = np.sort(keys[keys < self.keys[-1]] if len(self.keys) == KEPT_KEYS else keys)
        keys = np.sort(np.concatenate([self.keys, keys]), kind="stable")  # merges the two runs
        self.keys = keys[np.diff(keys, prepend=~keys[:1]) != 0][:KEPT_KEYS]

        bar = self.best_log_rewards[-1] if len(self.best_states) == BEST else -np.inf
        if (good := log_rewards > bar).any():
            states = np.concatenate([self.best_states, states[good]])
            log_rewards = np.concatenate([self.best_log_rewards, log_rewards[good]])
            once, _ = distinct(state_keys(states))
            best = once[np.argsort(-log_rewards[once], kind="stable")[:BEST]]
            self.best_states, self.best_log_rewards = states[best], log_rewards[best]

    def count(self) -> int:
        """Distinct objects so far."""
        if len(self.keys) < KEPT_KEYS:
            return len(self.keys)
        return round((KEPT_KEYS - 1) * 2.0**64 / float(self.keys[-1]))


def _scramble(keys: Array) -> Array:
    """Linear keys lie on a lattice; the estimate needs them to look independent."""
    return np.asarray((keys ^ keys >> 32) * np.uint64(0x9E3779B97F4A7C15))
