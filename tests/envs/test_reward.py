import threading

import numpy as np
import pytest
import torch
from ray import cloudpickle

from headrace.envs import Reward, RewardError, Sequences
from headrace.envs.reward import Scorer

STRINGS = ["AA", "AB", "BA", "BB"]


def scorer(**reward):
    env = Sequences(alphabet="AB", length=2, **reward)
    return Scorer(env), env.to_states(STRINGS)


@pytest.mark.parametrize(
    "form", [list, np.array, lambda x: torch.tensor(x, requires_grad=True)[:, None]]
)
def test_scores_come_as_lists_arrays_or_tensors(form):
    score, states = scorer(reward=lambda s: form([0.0, 1.0, 2.0, 4.0]))
    assert np.exp(score(states)) == pytest.approx([0, 1, 2, 4])


@pytest.mark.parametrize(
    ("kind", "bad"),
    [
        ("reward", -1),
        ("reward", np.nan),
        ("reward", np.inf),
        ("reward", None),
        ("log_reward", np.inf),
    ],
)
def test_a_bad_score_names_its_object(kind, bad):
    score, states = scorer(**{kind: lambda s: [bad if one == "BA" else 1 for one in s]})
    with pytest.raises(RewardError, match="'BA'"):
        score(states)


def test_a_reward_that_ignores_the_batch_is_explained():
    score, states = scorer(reward=lambda s: 1.0)
    with pytest.raises(RewardError, match="one number for each object"):
        score(states)


def test_a_factory_runs_once_and_its_function_gets_bounded_batches():
    calls = []

    def factory():
        calls.append("built")
        return lambda s: calls.append(len(s)) or [1.0] * len(s)

    score, states = scorer(reward=Reward(factory, batch_size=3))
    score(states), score(states)
    assert calls == ["built", 3, 1, 3, 1]


def test_what_a_factory_built_is_not_part_of_the_environment():
    def locked_scorer():
        lock = threading.Lock()
        return lambda s: [float(not lock.locked())] * len(s)

    score, states = scorer(reward=Reward(locked_scorer))
    assert score(states).tolist() == [0] * 4
    assert cloudpickle.loads(cloudpickle.dumps(score.env)).length == 2  # a lock would not pickle


def test_skipping_blames_only_the_objects_that_failed():
    def fragile(strings):
        return [1 / (one != "AB") * (np.nan if one == "BB" else 1) for one in strings]

    score, states = scorer(reward=Reward(lambda: fragile, on_error="skip"))
    assert np.isnan(score(states)).tolist() == [False, True, False, True]
    assert [failure["object"] for failure in score.failures] == ["AB", "BB"]
    assert "ZeroDivisionError" in score.failures[0]["error"]


def test_a_reward_that_always_fails_is_not_skipped_for_ever():
    score, states = scorer(reward=Reward(lambda: lambda s: 1 / 0, on_error="skip"))
    with pytest.raises(RewardError, match="in a row"):
        score(np.tile(states, (100, 1)))


def test_a_timeout_without_a_batch_size_is_for_one_object():
    score, states = scorer(reward=Reward(lambda: lambda s: [len(s)] * len(s), timeout=60))
    assert score(states).tolist() == [0] * 4


def test_a_call_that_hangs_times_out():
    release = threading.Event()
    score, states = scorer(reward=Reward(lambda: lambda s: release.wait(), timeout=0.05))
    with pytest.raises(RewardError, match=r"timeout of 0\.05 s"):
        score(states)
    release.set()
