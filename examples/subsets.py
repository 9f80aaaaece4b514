"""A new environment: choose a team from 12 people, some of whom work well together."""

import numpy as np

from headrace.envs import Env, check_env
from headrace.workflows import GFlowNet, run


class Teams(Env):
    """A state marks who has been chosen. Action i adds person i, and the last action stops."""

    levels = 2

    def __init__(self, people=12, largest=5):
        self.largest, self.one_hot = largest, np.eye(people, dtype=np.int8)
        self.rapport = np.random.default_rng(0).normal(scale=0.5, size=(people, people))

    def start(self):
        return np.zeros_like(self.one_hot[0])

    def forward_mask(self, states):
        has_room = states.sum(axis=1, keepdims=True) < self.largest
        return np.hstack([(states == 0) & has_room, np.ones_like(has_room)])

    def step(self, states, actions):
        return states + self.one_hot[actions], actions

    def backward_mask(self, states):
        return states == 1

    def unstep(self, states, actions):
        return states - self.one_hot[actions], actions

    def log_reward(self, teams):
        return ((teams @ self.rapport) * teams).sum(axis=1)


if __name__ == "__main__":
    check_env(Teams())
    result = run(GFlowNet(env=Teams()), seconds=5)
    print(result, result.sample(5), sep="\n")
