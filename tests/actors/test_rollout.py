import numpy as np
import pytest
from problems import SMALL, assert_frequencies, random_policy

from headrace.actors.rollout import log_ratios, roll_back, roll_out
from headrace.envs import StateSpace, survey
from headrace.models.paths import final_states
from headrace.workflows.gflownet.exact import stop_probabilities


def counts(space, block):
    return np.bincount(space.index(final_states(block)), minlength=len(space.states))


@pytest.mark.parametrize("name", SMALL)
def test_rollouts_follow_the_exact_distribution(name):
    env, policy, space = SMALL[name], random_policy(SMALL[name]), StateSpace.of(SMALL[name])
    exact = stop_probabilities(env, space, policy)
    assert exact.sum() == pytest.approx(1)
    assert_frequencies(
        counts(space, roll_out(env, policy, 20_000, np.random.default_rng(0))), exact
    )


@pytest.mark.parametrize(("epsilon", "temperature"), [(0.3, 1), (0, 2.5), (0.5, 0.5), (1, 1)])
def test_exploration_mixes_a_tempered_policy_with_the_uniform_one(epsilon, temperature):
    env, policy, space = SMALL["grid"], random_policy(SMALL["grid"]), StateSpace.of(SMALL["grid"])
    tempered, uniform = (
        policy.probabilities(env, space.states) ** (1 / temperature),
        env.forward_mask(space.states),
    )
    mixture = sum(
        w * p / p.sum(axis=1, keepdims=True)
        for w, p in [(1 - epsilon, tempered), (epsilon, uniform)]
    )
    block = roll_out(env, policy, 50_000, np.random.default_rng(0), epsilon, temperature)
    assert_frequencies(counts(space, block), space.stop_probabilities([mixture]))


@pytest.mark.parametrize("name", SMALL)
def test_backward_paths_estimate_an_objects_probability_without_bias(name):
    env, policy, space = SMALL[name], random_policy(SMALL[name]), StateSpace.of(SMALL[name])
    exact = stop_probabilities(env, space, policy)[space.terminal]
    states = np.repeat(space.states[space.terminal], 1000, axis=0)
    block = roll_back(env, policy, states, np.random.default_rng(0))
    ratios = np.exp(log_ratios(env, survey(env), policy, block)).reshape(-1, 1000)
    assert (np.abs(ratios.mean(axis=1) - exact) <= 5 * ratios.std(axis=1) / 1000**0.5 + 1e-6).all()
