"""Runs on three nodes, whose processes are killed. The evaluation hook does the killing."""

import pytest
from clusters import kill, node_of, nodes, roles

from headrace.envs import HyperGrid
from headrace.workflows import GFlowNet

LIGHT = {"hidden": (64, 64), "batch_size": 64}
GRID = HyperGrid(dim=2, side=8, r0=0.01)
WORKER = {"num_cpus": 2}


@pytest.fixture(scope="module")
def three_nodes():
    with nodes({"num_cpus": 0}, WORKER, WORKER | {"num_gpus": 2}) as cluster:
        yield cluster


def test_a_run_outlives_an_actor_the_store_a_learner_and_a_node(three_nodes, train, tmp_path):
    """Two learners hold the GPU node, which then goes; so does an actor, to make room for them."""
    cluster, places = three_nodes, {}

    def lose_node(live):
        cluster.add_node(num_cpus=1, num_gpus=0)
        cluster.remove_node(node_of(cluster, live["learner 0"]), allow_graceful=False)

    blows = [lambda live, who=who: kill(live[who]) for who in ("actor 1", "store", "learner 1")]
    blows.append(lose_node)

    def strike(model, step):
        if blows and step >= 100 * (5 - len(blows)) and len(live := roles(tmp_path / "run")) == 5:
            places.update({name: role["Address"]["NodeID"] for name, role in live.items()})
            blows.pop(0)(live)

    workflow = GFlowNet(env=GRID, evaluate=strike, **LIGHT)
    result = train(
        workflow,
        steps=1500,
        actors=2,
        learners=2,
        device="cpu",
        evaluate_every=50,
        checkpoint_seconds=0.5,
    )
    summary, steps = result.summary, [row["step"] for row in result.history]
    assert not blows
    lost = [loss.partition(":")[0] for loss in summary["losses"]]
    assert lost[:3] == ["Lost actor 1", "Lost store", "Lost the learners"]
    assert (summary["steps"], summary["samples"], summary["tv"] <= 0.03) == (1500, 1500 * 64, True)
    assert result.history[-1]["restarts"] == summary["restarts"] >= 4
    assert steps == sorted(steps)
