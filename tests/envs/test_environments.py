import warnings
from itertools import product

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as check_gymnasium
from problems import SMALL, count_a, log_rewards

from headrace.envs import GymEnv, HyperGrid, InputError, Sequences, StateSpace, check_env, survey
from headrace.envs.keys import distinct, state_keys
from headrace.envs.space import TooLargeError


@pytest.mark.parametrize("name", SMALL)
def test_every_environment_passes_both_checkers(name):
    check_env(SMALL[name])
    with warnings.catch_warnings(action="error"):
        check_gymnasium(GymEnv(SMALL[name]), skip_render_check=True)


@pytest.mark.parametrize(
    ("name", "settings", "actions", "reward"),
    [
        ("HyperGrid", {"dim": 2, "side": 8, "r0": 0.1}, [0, 1, 2], 2.6),
        ("Sequences", {"alphabet": "AB", "length": 2, "reward": count_a}, [0, 0, 2], 5.0),
    ],
)
def test_registered_environments_pay_at_the_stop(name, settings, actions, reward):
    env = gymnasium.make(f"headrace/{name}-v0", **settings)
    check_gymnasium(env.unwrapped)
    env.reset()
    steps = [env.step(action)[1:3] for action in actions]
    assert steps == [(0, False), (0, False), (pytest.approx(reward), True)]


def test_a_masked_action_changes_nothing():
    env = GymEnv(SMALL["sequences"])
    before, info = env.reset()
    assert info["action_mask"].tolist() == [1, 1, 1, 0]
    after, reward, done, _, info = env.step(3)
    assert (after.tolist(), reward, done, info["invalid_action"]) == (
        before.tolist(),
        0,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("dim", "side", "r0", "log_z"),
    [(4, 8, 0.1, 6.3449), (4, 8, 0.001, 5.1005), (2, 64, 0.01, 6.7345), (4, 20, 0.001, 8.6433)],
)
def test_hypergrid_has_its_known_log_z(dim, side, r0, log_z):
    env = HyperGrid(dim=dim, side=side, r0=r0)
    space = StateSpace.of(env)
    assert len(space.terminal) == side**dim
    assert np.logaddexp.reduce(log_rewards(env, space.states)) == pytest.approx(log_z, abs=1e-4)


@pytest.mark.parametrize("side", [11, 16, 21])
def test_hypergrid_is_symmetric_where_points_lie_on_a_boundary(side):
    rewards = HyperGrid(dim=1, side=side).reward(np.arange(side)[:, None])
    assert rewards.tolist() == rewards[::-1].tolist()


def test_sequences_enumerate_every_string_once():
    env = Sequences(alphabet="αβ0", length=3, reward=count_a)
    space = StateSpace.of(env)
    strings = env.to_objects(space.states[space.terminal])
    assert sorted(strings) == sorted(map("".join, product("αβ0", repeat=3)))


def test_exponent_factor_and_floor_make_the_target():
    env = Sequences(
        alphabet="AB", length=1, reward=lambda s: [0.0, 2.0], exponent=3, factor=10, floor=0.5
    )
    assert np.exp(log_rewards(env, env.to_states(["A", "B"]))) == pytest.approx([0.5, 80])


@pytest.mark.parametrize(
    ("objects", "message"),
    [(["ABC", "AB"], "Sequence 2.*length 2, not 3"), (["ABX"], "'X'"), ("ABC", "list of strings")],
)
def test_strings_that_are_not_sequences_are_named(objects, message):
    with pytest.raises(InputError, match=message):
        SMALL["sequences"].to_states(objects)


@pytest.mark.parametrize("rows", [[[1, 5]], [[1, -1]], [[1, 0.5]], [[1, 65536]], [[1]], ["ab"]])
def test_rows_that_are_off_the_grid_are_refused(rows):
    with pytest.raises(InputError):
        SMALL["grid"].to_states(rows)


def test_case_matters_only_if_the_alphabet_has_both():
    assert SMALL["sequences"].to_states(["aBc"]).tolist() == [[0, 1, 2]]
    assert Sequences(alphabet="aA", length=2, reward=count_a).to_states(["Aa"]).tolist() == [[1, 0]]


def test_enumeration_is_refused_past_its_limit():
    with pytest.raises(TooLargeError, match="2,000,000 states"):
        StateSpace.of(Sequences(alphabet="ACGT", length=30, reward=count_a))
    with pytest.raises(TooLargeError):
        StateSpace.of(SMALL["grid"], max_states=24)


def test_the_survey_counts_a_tree_exactly():
    shape = survey(SMALL["sequences"])
    assert (shape.is_tree, shape.depth) == (True, 3)
    assert np.exp(shape.log_states) == pytest.approx(1 + 3 + 9 + 27)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int16, np.int64])
def test_keys_are_equal_exactly_when_rows_are(dtype):
    rows = np.random.default_rng(0).integers(2, size=(500, 7)).astype(dtype)
    if dtype is np.int64:
        rows <<= 63  # a hash of whole words would lose these
    first, rank = distinct(state_keys(rows))
    assert len(first) == len(np.unique(rows, axis=0))
    assert (rows[first][rank] == rows).all()
