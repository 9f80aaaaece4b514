"""Small problems with exact answers, shared by the tests."""

import numpy as np
import torch

from headrace.actors.rollout import roll_out
from headrace.envs import Env, HyperGrid, Sequences, StateSpace, survey
from headrace.envs.edges import edges_in, edges_out
from headrace.envs.reward import Scorer
from headrace.models import MLP, Policy
from headrace.models.paths import collate, final_states


class RandomGraph(Env):
    """Nodes in a row, with edges that skip ahead, some of them parallel. Paths differ in length."""

    def __init__(self, seed, nodes=9):
        rng = np.random.default_rng(seed)
        edges = [(rng.integers(j), j) for j in range(1, nodes) for _ in range(rng.integers(1, 4))]
        self.levels = nodes
        self.children = [[b for a, b in edges if a == i] for i in range(nodes)]
        self.out = [[e for e, (a, _) in enumerate(edges) if a == i] for i in range(nodes)]
        self.into = [[e for e, (_, b) in enumerate(edges) if b == i] for i in range(nodes)]
        self.edges, self.rewards = edges, rng.uniform(0.1, 3, nodes)
        self.stops = np.array([not out or rng.random() < 0.5 for out in self.out])

    def start(self):
        return np.zeros(1, dtype=np.int64)

    def forward_mask(self, states):
        return np.c_[self._mask(self.out, states), self.stops[states[:, 0]]]

    def backward_mask(self, states):
        return self._mask(self.into, states)

    def step(self, states, actions):
        return self._follow(states, actions, self.out, self.into, 1)

    def unstep(self, states, actions):
        return self._follow(states, actions, self.into, self.out, 0)

    def reward(self, objects):
        return self.rewards[objects[:, 0]]

    def _mask(self, lists, states):
        sizes = np.array([len(edges) for edges in lists])
        return np.arange(sizes.max()) < sizes[states]

    def _follow(self, states, actions, leave, enter, end):
        taken = [leave[s][a] for s, a in zip(states[:, 0], actions, strict=True)]
        others = [self.edges[e][end] for e in taken]
        inverse = [enter[node].index(e) for node, e in zip(others, taken, strict=True)]
        return np.array(others)[:, None], np.array(inverse)


def count_a(sequences):
    return [1.0 + 2 * s.count("A") for s in sequences]


SMALL = {
    "grid": HyperGrid(dim=2, side=5, r0=0.1),
    "sequences": Sequences(alphabet="ABC", length=3, reward=count_a),
    **{f"graph{seed}": RandomGraph(seed) for seed in range(4)},
}


def log_rewards(env, states):
    return env.log_target(Scorer(env)(states))


def random_policy(env, seed=0):
    """Far from uniform, so that mistakes show."""
    torch.manual_seed(seed)
    policy = Policy(MLP(survey(env), (16,)))
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter.normal_(std=0.4)
    return policy


class ExactFlows(torch.nn.Module):
    """The flow that the rewards and a random backward policy determine, by plain recursion."""

    def __init__(self, env, seed=0):
        super().__init__()
        self.space = space = StateSpace.of(env)
        states, stops = space.states, env.forward_mask(space.states)[:, -1]
        p_back = np.random.default_rng(seed).uniform(0.2, 1, env.backward_mask(states).shape)
        p_back *= env.backward_mask(states)
        p_back /= np.maximum(p_back.sum(axis=1, keepdims=True), 1e-30)
        flows = np.zeros(env.forward_mask(states).shape)
        flows[stops, -1] = np.exp(log_rewards(env, states[stops]))
        out = edges_out(env, states)
        for _ in states:
            child = space.index(out.other)
            flows[out.row, out.action] = flows[child].sum(axis=1) * p_back[child, out.inverse]
        assert len(edges_in(env, states).row) == len(out.row)
        self.tables = {"forward": flows, "backward": p_back, "log_flow": flows.sum(axis=1)}
        self.log_z = float(np.log(flows[space.start].sum()))

    def forward(self, features):
        index = self.space.index(features.numpy().astype(self.space.states.dtype))
        return {k: torch.tensor(v[index] + 1e-30).log().float() for k, v in self.tables.items()}


def exact_policy(env):
    policy = Policy(ExactFlows(env))
    policy.log_z_offset.fill_(policy.network.log_z)
    return policy


def random_paths(env, n=40, batch_size=40, inflows=True):
    block = roll_out(env, random_policy(env), n, np.random.default_rng(0), epsilon=0.5)
    log_r = log_rewards(env, final_states(block))
    return block, collate(env, block, log_r, batch_size, torch.device("cpu"), inflows)


def assert_frequencies(counts, probabilities):
    """Each count within five standard errors of its expectation."""
    n = counts.sum()
    assert (np.abs(counts - n * probabilities) <= 5 * np.sqrt(n * probabilities) + 1e-9).all()
