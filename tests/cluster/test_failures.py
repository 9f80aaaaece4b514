"""Runs on a cluster of three nodes, which grows, and whose processes are killed."""

import ctypes
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import ray
from clusters import kill, node_of, nodes, roles, wait_until
from problems import count_a
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig

from headrace.envs import HeadraceError, HyperGrid, InputError, Sequences
from headrace.workflows import MCMC, GFlowNet

LIGHT = {"hidden": (64, 64), "batch_size": 64}
GRID = HyperGrid(dim=2, side=8, r0=0.01)
CPU_NODE, GPU_NODE = {"num_cpus": 2}, {"num_cpus": 2, "num_gpus": 1}


@pytest.fixture(scope="module")
def cluster():
    with nodes({"num_cpus": 0}, CPU_NODE, GPU_NODE) as cluster:
        yield cluster


def test_what_no_node_has_is_refused_with_what_there_is(cluster, train):
    message = r"1 actor\(s\) with CPU=3\. Ray has at most .*1 node\(s\) with CPU=2, GPU=1"
    with pytest.raises(InputError, match=message):
        train(GFlowNet(env=GRID), actors=None, actor_resources={"CPU": 3})


def test_two_runs_share_a_cluster_while_one_loses_an_actor_and_splices_no_chain(
    cluster, train, tmp_path
):
    step, calls, driver = 0.05, [], os.getpid()

    def fragile(x):
        calls.append(1)
        if os.getpid() != driver and len(calls) > 1500 and not Path("crashed").exists():
            Path("crashed").touch()
            os._exit(1)
        return -x.square().sum(dim=1) / 2 / 0.1**2

    places = {}

    def look(model, step):
        places.update(roles(tmp_path / "grid"))

    chains = MCMC(
        target=fragile,
        dim=1,
        kernel="rwmh",
        step_size=step,
        chains=64,
        temperatures=1,
        compile=False,
    )
    with ThreadPoolExecutor() as pool:
        drawing = pool.submit(train, chains, steps=4000, actors=1)
        on_gpu_node = {"learner_resources": {"GPU": 1}, "device": "cpu"}
        grid = GFlowNet(env=GRID, evaluate=look, **LIGHT)
        summary = train(grid, steps=600, actors=1, out=tmp_path / "grid", **on_gpu_node).summary
    assert (summary["restarts"], summary["samples"], summary["tv"] <= 0.03) == (0, 600 * 64, True)
    learner, actor = (node_of(cluster, places[name]) for name in ("learner 0", "actor 0"))
    assert learner is not actor
    result = drawing.result()
    assert result.summary["restarts"] == 1
    assert result.draws.shape == (64, 4000, 1)
    assert np.abs(np.diff(result.draws, axis=1)).max() < 6 * step  # two chains differ by more
    mean, error = result.expectation(lambda x: x[:, 0] ** 2)
    assert abs(mean - 0.1**2) < 4.5 * error


def test_a_reward_that_hangs_is_timed_out_and_ends_the_run_if_it_does_so_again(cluster, train):
    def stuck(strings):
        if Path("stuck").exists():
            ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock
        return count_a(strings)

    env = Sequences(alphabet="ACGT", length=20, reward=stuck)
    workflow = GFlowNet(env=env, evaluate=lambda *_: Path("stuck").touch(), **LIGHT)
    with pytest.raises(HeadraceError, match=r"lost actor 0 2 time.*it hung .* hang_seconds"):
        train(workflow, seconds=1.5, actors=1, device="cpu", hang_seconds=1, max_restarts=1)
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["restarts"], summary["steps"] > 0) == ("failed", 1, True)


def test_a_run_grows_and_outlives_an_actor_the_store_a_learner_and_a_node(cluster, train, tmp_path):
    """The run asks for more actors than there is room for, from a cluster that may grow."""
    may_have = ClusterConfig(
        node_group_configs=[NodeGroupConfig(resources={"CPU": 1}, max_count=9)]
    )
    ray._private.worker.global_worker.gcs_client.report_cluster_config(may_have.SerializeToString())

    def grow(live):
        assert sorted(live) == ["actor 0", "actor 1", "learner 0", "learner 1", "store"]
        cluster.add_node(num_cpus=1)
        wait_until(lambda: "actor 2" in roles(tmp_path / "run"))

    def lose_node(live):  # actors must then make way for the learners
        cluster.remove_node(node_of(cluster, live["learner 0"]), allow_graceful=False)

    victims = [lambda live, who=who: kill(live[who]) for who in ("actor 1", "store", "learner 1")]
    events = [grow, *victims, lose_node]

    def strike(model, step):
        if events and step >= 100 * (6 - len(events)):
            events.pop(0)(roles(tmp_path / "run"))

    workflow = GFlowNet(env=GRID, evaluate=strike, **LIGHT)
    often = {"evaluate_every": 50, "checkpoint_seconds": 0.3}
    result = train(workflow, steps=800, actors=3, learners=2, device="cpu", **often)
    summary, steps = result.summary, [row["step"] for row in result.history]
    lost = [loss.partition(":")[0] for loss in summary["losses"]]
    assert lost[:3] == ["Lost actor 1", "Lost store", "Lost the learners"]
    assert "Lost the learners" in lost[3:]
    assert (summary["steps"], summary["samples"], summary["tv"] <= 0.03) == (800, 800 * 64, True)
    assert max(row["actors_working"] for row in result.history) == 3
    assert steps == sorted(steps)
