"""Whole runs in one process, against exact answers."""

import functools
import runpy
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from problems import SMALL, assert_frequencies, count_a
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from headrace.envs import HeadraceError, HyperGrid, InputError, Reward, Sequences, StateSpace
from headrace.learners.objectives import OBJECTIVES
from headrace.workflows import GFlowNet, load
from headrace.workflows.gflownet.evaluation import importance_estimate

EXAMPLES = Path(__file__).parents[2] / "examples"
GRID = HyperGrid(dim=2, side=8, r0=0.01)
LIGHT = {"hidden": (64, 64), "batch_size": 64}


@pytest.mark.parametrize("backward", ["learned", "uniform"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_learns_a_small_grid(train, objective, backward):
    s = train(
        GFlowNet(env=GRID, objective=objective, backward=backward, **LIGHT), steps=400
    ).summary
    assert s["tv"] <= 0.03
    assert abs(s["log_z"] - s["log_z_exact"]) <= 5 * s["log_z_se"] + 1e-4
    assert (s["steps"], s["samples"], s["replayed"]) == (400, 400 * 64, 0)
    assert objective == "variance" or s["log_z_learned"] == pytest.approx(s["log_z_exact"], abs=0.1)


@pytest.mark.parametrize("objective", ["fm", None])
def test_a_graph_with_parallel_edges_and_uneven_paths_is_learned(train, objective):
    assert (
        train(GFlowNet(env=SMALL["graph1"], objective=objective, **LIGHT), steps=300).summary["tv"]
        <= 0.02
    )


def test_a_huge_negative_log_reward_trains_like_a_zero(train):
    def log_reward(strings):
        return [0 if "AAB" in s else -1e9 for s in strings]

    env = Sequences(alphabet="ABC", length=4, log_reward=log_reward)
    assert train(GFlowNet(env=env, **LIGHT), steps=400).summary["tv"] <= 0.03


def test_a_table_too_sparse_to_find_by_chance_is_still_learned(train):
    scores = {"MKTAYIAKQRQI": 1, "GSHMLEDPVAFW": 3, "MKTAYCNEERQI": 4}
    Path("t.csv").write_text("s,y\n" + "".join(f"{s},{y}\n" for s, y in scores.items()))
    result = train(GFlowNet(env=Sequences(table="t.csv"), **LIGHT), steps=2000)
    assert np.exp(result.log_prob(list(scores))) == pytest.approx([1 / 8, 3 / 8, 4 / 8], abs=0.03)


def test_a_run_that_never_finds_a_reward_fails(train):
    env = Sequences(alphabet="AB", length=40, reward=lambda s: [0] * len(s))
    with pytest.raises(HeadraceError, match="had a reward of 0"):
        train(GFlowNet(env=env, **LIGHT), steps=3)


def test_a_slow_reward_behind_a_cache_is_not_enumerated(train):
    @functools.cache
    def one(string):
        time.sleep(0.002)
        return 1.0

    env = Sequences(alphabet="ACGT", length=6, reward=lambda strings: list(map(one, strings)))
    assert "tv" not in train(GFlowNet(env=env, **LIGHT), seconds=0.2).summary
    assert one.cache_info().currsize < 500


def test_rewards_that_are_mostly_zero_keep_every_mode(train):
    def motifs(strings):
        return [("GAT" in s) + 3.0 * ("TTAC" in s) for s in strings]

    result = train(GFlowNet(env=Sequences(alphabet="ACGT", length=6, reward=motifs)), steps=600)
    assert result.summary["tv"] <= 0.05
    assert np.mean(np.array(motifs(result.sample(5000, seed=0))) == 0) < 0.01


def test_log_rewards_far_beyond_the_range_of_a_float_are_learned(train):
    def log_reward(strings):
        return [5000 + 60.0 * s[:4].count("A") + s[4:].count("B") for s in strings]

    s = train(
        GFlowNet(env=Sequences(alphabet="ABC", length=6, log_reward=log_reward), **LIGHT), steps=700
    ).summary
    assert s["tv"] <= 0.05
    assert s["log_z"] == pytest.approx(5240 + 2 * np.log(2 + np.e), abs=0.02)


def test_the_example_environment_trains(train):
    teams = runpy.run_path(str(EXAMPLES / "subsets.py"))["Teams"]
    assert train(GFlowNet(env=teams(people=8), **LIGHT), steps=600).summary["tv"] <= 0.05


def test_the_example_objective_trains(train):
    objective = runpy.run_path(str(EXAMPLES / "objective.py"))["terminal_weighted_balance"]
    assert train(GFlowNet(env=GRID, objective=objective, **LIGHT), steps=400).summary["tv"] <= 0.03


@pytest.mark.parametrize("replay", [0, 3])
def test_a_seed_repeats_exactly_however_the_run_is_watched(train, replay):
    workflow = GFlowNet(env=GRID, replay=replay)
    a, b = train(workflow, steps=60, out="a"), train(workflow, steps=60, out="b", evaluate_every=7)
    other = train(workflow, steps=60, out="c", seed=1)
    torch.testing.assert_close(a.model.state_dict(), b.model.state_dict(), rtol=0, atol=0)
    assert a.summary["log_z"] == b.summary["log_z"] != other.summary["log_z"]


def test_a_run_leaves_the_callers_random_state_alone(train):
    before = torch.get_rng_state()
    train(GFlowNet(env=GRID), steps=2)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("name", ["grid", "sequences", "graph2"])
def test_samples_and_log_prob_describe_one_distribution(train, name):
    env, space = SMALL[name], StateSpace.of(SMALL[name])
    result = train(GFlowNet(env=env, **LIGHT), steps=20)
    p = np.exp(result.log_prob(env.to_objects(space.states[space.terminal])))
    assert p.sum() == pytest.approx(1, abs=1e-5)
    drawn = space.index(env.to_states(result.sample(20_000, seed=0)))
    assert_frequencies(np.bincount(drawn, minlength=len(space.states))[space.terminal], p)
    assert len(result.sample(0)) == len(result.log_prob([])) == 0


def test_log_prob_is_estimated_where_it_cannot_be_exact(train):
    result = train(GFlowNet(env=GRID, **LIGHT), steps=200)
    objects = result.sample(20, seed=0)
    exact = result.log_prob(objects)
    result._exact = None
    assert result.log_prob(objects, paths=1000) == pytest.approx(exact, abs=0.05)


def test_the_error_bar_of_log_z_covers_the_truth_as_often_as_it_should():
    log_w = np.random.default_rng(0).normal(-0.5 * 0.7**2, 0.7, size=(400, 500))
    errors = [e["log_z"] / e["log_z_se"] for e in map(importance_estimate, log_w)]
    assert np.std(errors) == pytest.approx(1, abs=4 / np.sqrt(2 * 400))


def test_an_expensive_reward_is_never_enumerated_and_evaluation_spends_little(train):
    calls = []
    reward = Reward(lambda: lambda strings: calls.extend(strings) or count_a(strings))
    s = train(GFlowNet(env=Sequences(alphabet="ACGT", length=6, reward=reward)), steps=300).summary
    assert "tv" not in s
    assert s["samples"] + s["replayed"] == 300 * 64
    assert 20 * s["samples"] < s["replayed"] <= 32 * s["scored"]
    assert s["scored"] < len(calls) <= 1.05 * s["scored"] < 4**6 / 4
    assert abs(s["log_z"] - np.log(4**6 * 4)) <= 5 * s["log_z_se"]


def test_skipped_failures_are_counted_and_not_learned_as_zeros(train):
    rng = np.random.default_rng(0)

    def flaky(strings):
        return [np.nan if s[0] == "A" and rng.random() < 0.5 else 1.0 for s in strings]

    env = Sequences(alphabet="AB", length=4, reward=Reward(lambda: flaky, on_error="skip"))
    result = train(GFlowNet(env=env, **LIGHT), steps=200)
    assert result.summary["failed"] == len(result.summary["failures"]) > 0
    assert np.exp(result.log_prob(["AAAA", "BBBB"])) == pytest.approx(1 / 16, rel=0.1)


class Tiny(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.embed = torch.nn.EmbeddingBag(shape.features * shape.levels, 32, mode="sum")
        self.head = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(32, shape.forward_actions))
        self.register_buffer("offsets", torch.arange(shape.features) * shape.levels)

    def forward(self, features):
        return {"forward": self.head(self.embed(features + self.offsets))}


def test_a_users_network_optimiser_and_hook_plug_in(train):
    def evaluate(model, step):
        return {"double": 2 * step, "weights": model.network.embed.weight.sigmoid()}

    workflow = GFlowNet(
        env=SMALL["sequences"],
        network=Tiny,
        optimizer=lambda groups: torch.optim.AdamW(groups, lr=0.01),
        evaluate=evaluate,
        batch_size=64,
    )
    result = train(workflow, steps=300, evaluate_every=100)
    assert result.summary["tv"] <= 0.03
    assert [row["evaluate/double"] for row in result.history if "tv" in row] == [200, 400, 600]
    assert load(result.path, workflow).sample(9, seed=0) == result.sample(9, seed=0)
    tags = EventAccumulator(str(result.path / "events")).Reload().Tags()
    assert set(tags["images"]) == {"evaluate/weights", "quality/distribution"}
    assert set(tags["scalars"]) >= {
        *("quality/loss", "quality/tv", "quality/log_z_learned", "evaluate/double"),
        *("throughput/samples_per_second", "throughput/updates_per_second", "pipeline/lag"),
        *("pipeline/store_fill", "pipeline/learner_waiting", "pipeline/actors_waiting"),
    }


def test_a_network_that_lacks_an_output_is_explained(train):
    with pytest.raises(InputError, match=r"'log_flow'.*missing"):
        train(GFlowNet(env=GRID, network=Tiny), steps=1)


def test_a_loss_that_is_not_finite_ends_the_run(train):
    with pytest.raises(HeadraceError, match="not finite at update 1"):
        train(GFlowNet(env=GRID, objective=lambda batch: batch.log_pf.log()), steps=50)


def test_with_no_budget_a_run_stops_once_it_is_good(train):
    s = train(GFlowNet(env=SMALL["sequences"]), out=None).summary
    assert s["tv"] <= 0.02
    assert len(list(Path("runs").iterdir())) == 1
