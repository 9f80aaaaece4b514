"""Runs on real Ray actors. They share one embedded Ray."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
import torch
from problems import RandomGraph, count_a

from headrace.envs import HyperGrid, InputError, Reward, RewardError, Sequences
from headrace.workflows import ContrastiveDivergence, GFlowNet, Likelihood, load, resume
from headrace.workflows.config import read_config
from headrace.workflows.kinds import parse
from headrace.workflows.shipping import Parcel

pytestmark = pytest.mark.usefixtures("cluster")
LIGHT = {"hidden": (64, 64), "batch_size": 64}


@pytest.mark.parametrize("objective", ["fm", "variance"])
def test_a_small_grid_is_learned_within_the_lag(train, objective):
    workflow = GFlowNet(
        env=HyperGrid(dim=2, side=8, r0=0.01), objective=objective, max_lag=24, **LIGHT
    )
    result = train(workflow, steps=600, actors=1)
    assert result.summary["tv"] <= 0.03
    assert result.summary["samples"] == 600 * 64
    assert 0 < max(row.get("lag_max", 0) for row in result.history) <= 24


class Loud(RandomGraph):
    """Defined in a test file, which no worker can import."""

    def reward(self, objects):
        Path(f"pid-{os.getpid()}").touch()
        return super().reward(objects)


def test_a_class_from_a_test_file_trains_and_resumes_on_actors(train):
    workflow = GFlowNet(env=Loud(1), max_lag=0, **LIGHT)
    first = train(workflow, steps=100, actors=1)
    assert {row["lag_max"] for row in first.history if "lag_max" in row} == {0}
    assert not Path(f"pid-{os.getpid()}").exists()
    summary = resume(
        "run", workflow.model_copy(update={"max_lag": 8}), steps=400, quiet=True
    ).summary
    assert (summary["steps"], summary["tv"] <= 0.03) == (400, True)


def test_code_named_in_yaml_reaches_the_actors_by_value(train):
    for folder in ("project", "elsewhere"):
        Path(folder).mkdir()
    Path("project/envs.py").write_text("WEIGHT = 3.0\n")
    Path("project/scorer.py").write_text(
        "import envs\ndef f(strings): return [envs.WEIGHT] * len(strings)\n"
    )
    Path("project/c.yaml").write_text(
        "env: {type: sequences, alphabet: AB, length: 3, reward: scorer.py:f}"
    )
    os.chdir("elsewhere")
    workflow, _ = parse(read_config("../project/c.yaml"))
    Path("../project").rename("../gone")  # as on a node that does not share our files
    assert train(workflow, steps=3, actors=1).summary["log_z_exact"] == pytest.approx(np.log(24))


def test_more_actors_than_cores_each_build_the_reward_once_and_have_their_own_stream(train):
    def factory():
        with Path(f"built-{os.getpid()}").open("x") as file:
            file.write(str(Path.home()))

        def slow(strings):
            time.sleep(0.005 * len(strings))
            with Path("scored").open("a") as file:
                file.write("".join(f"{os.getpid()} {s}\n" for s in strings))
            return count_a(strings)

        return slow

    actors = min(os.cpu_count(), 3) + 1
    env = Sequences(alphabet="ACGT", length=24, reward=Reward(factory))
    summary = train(GFlowNet(env=env, hidden=(16,)), seconds=2, actors=actors).summary
    assert [path.read_text() for path in Path().glob("built-*")] == [str(Path.home())] * actors
    pids, strings = zip(*map(str.split, Path("scored").read_text().splitlines()), strict=True)
    assert len(set(pids)) == actors
    assert len(set(strings)) >= summary["scored"]
    assert (summary["dropped"], summary["replayed"] > 0, "tv" in summary) == (0, True, False)


def test_a_reward_that_raises_ends_the_run_with_its_traceback_and_a_checkpoint(train):
    def fragile(strings):
        return {}["no such protein"] if Path("down").exists() else count_a(strings)

    def take_down(model, step):
        if step >= 60:
            Path("down").touch()

    env = Sequences(alphabet="ACGT", length=20, reward=fragile)
    with pytest.raises(RewardError, match=r"(?s)in fragile.*KeyError: 'no such protein'"):
        train(
            GFlowNet(env=env, evaluate=take_down, **LIGHT), steps=10**6, actors=3, evaluate_every=20
        )
    saved = load("run")
    assert (saved.summary["status"], saved.summary["steps"] >= 60) == ("failed", True)
    assert len(saved.sample(2)) == 2


def test_what_cannot_travel_or_be_placed_is_refused(train):
    lock = threading.Lock()
    for reward, message in [
        (lambda s: lock, "factory of a Reward"),
        (Reward(list, gpus=64), "GPU"),
    ]:
        with pytest.raises(InputError, match=message):
            train(GFlowNet(env=Sequences(alphabet="AB", length=2, reward=reward)), actors=1)


def ray_processes():
    return [
        p for p in psutil.Process().children(recursive=True) if p.status() != psutil.STATUS_ZOMBIE
    ]


def test_the_daemons_live_in_the_products_own_home():
    daemons = [
        p
        for p in ray_processes()
        if any(name in " ".join(p.cmdline()) for name in ("gcs_server", "dashboard.py"))
    ]
    assert len(daemons) >= 2
    for daemon in daemons:
        home = Path(daemon.environ()["HOME"])
        assert home.name.startswith("headrace-home-")
        assert home != Path.home()
        assert (home / "ray_bootstrap_config.yaml").is_file()
        assert daemon.environ()["RAY_AUTH_MODE"] == "token"


def test_everything_listens_on_loopback_only():
    ours = {os.getpid(), *(p.pid for p in ray_processes())}
    listening = {
        c.laddr.ip for c in psutil.net_connections() if c.pid in ours and c.status == "LISTEN"
    }
    assert listening
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_chains_on_actors_train_an_rbm_within_their_lag(train):
    rng = np.random.default_rng(0)
    rows = (rng.random((4000, 1)) < 0.3) ^ (rng.random((4000, 24)) < 0.1)
    result = train(ContrastiveDivergence(data=rows, hidden=24), steps=300, actors=2)
    summary, entropy = result.summary, 24 * 0.3251 + 0.6109
    assert 0 < max(row.get("lag_max", 0) for row in result.history) <= 4
    assert summary["test_log_likelihood"] == pytest.approx(
        -entropy, abs=0.2 + 3 * summary["test_log_likelihood_se"]
    )
    assert summary["log_z_reverse"] == pytest.approx(summary["log_z"], abs=0.3)


class Mean(torch.nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.mean = torch.nn.Parameter(torch.zeros(dim))

    def forward(self):
        return torch.distributions.Independent(torch.distributions.Normal(self.mean, 1), 1)


def test_a_lone_learner_fits_a_module_from_a_test_file(train):
    rows = np.random.default_rng(0).normal(3, size=(4000, 3))
    result = train(Likelihood(data=rows, model=Mean, scale=False, lr=0.1), steps=150, actors=None)
    assert result.model.network.module.mean.tolist() == pytest.approx([3, 3, 3], abs=0.08)


def test_read_only_arrays_are_not_copied_out_of_the_object_store():
    rows = np.ones((2**21, 1))
    rows.flags.writeable = False
    sent = ray.put(Parcel.of({"rows": rows, "own": np.ones(3)}))
    first, second = (ray.get(sent).open() for _ in range(2))
    assert np.shares_memory(first["rows"], second["rows"])
    assert first["own"].flags.writeable
