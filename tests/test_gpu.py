"""Runs on a real GPU."""

import os
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from problems import SMALL, random_paths

from headrace.envs import HyperGrid, Ising, ManyWell, survey
from headrace.learners import SOAP
from headrace.learners.objectives import OBJECTIVES, detailed_balance
from headrace.models import MLP
from headrace.workflows import MCMC, ContrastiveDivergence, GFlowNet, Likelihood, load, resume

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GRID = GFlowNet(env=SMALL["grid"])
ENVS = SMALL | {"long grid": HyperGrid(dim=2, side=70, r0=0.1)}


def scored_block(env):
    block, _ = random_paths(env)
    return block.with_items(log_score=np.resize([-1, 0, 1, -np.inf], len(block)))


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("name", ["grid", "long grid", "sequences"])
def test_replayed_updates_agree_with_the_cpu(name, objective):
    """With SGD, which does not magnify rounding errors. The batches change shape on the way."""
    env = ENVS[name]
    workflow = GFlowNet(
        env=env, objective=objective, optimizer=torch.optim.SGD, lr=0.01, precision="float32"
    )
    cpu = workflow.learner(survey(env), 0, "cpu")
    gpu = replace(workflow.learner(survey(env), 0, "cuda"), recorded=True)
    block = scored_block(env)
    for learner in (cpu, gpu):
        for batch_size in (10, 4, 10):
            for batch in learner.batches(block, batch_size, spent=0.0):
                learner.update(batch)
    assert gpu.metrics()["loss"] == pytest.approx(cpu.metrics()["loss"], rel=1e-4)
    for name, array in cpu.weights().items():
        assert gpu.weights()[name] == pytest.approx(array, abs=1e-4)


def test_soap_agrees_with_the_cpu_across_refreshes_and_a_reload():
    ends = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        model = torch.nn.Linear(6, 6).double().to(device)
        optimizer = SOAP(model.parameters())
        for step in range(100):
            for parameter in model.parameters():
                parameter.grad = torch.randn(parameter.shape).to(parameter)
            optimizer.step()
            if step == 50:
                optimizer.load_state_dict(deepcopy(optimizer.state_dict()))
        ends.append(model.weight.detach().cpu().numpy())
    assert ends[1] == pytest.approx(ends[0], abs=1e-7)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_a_replayed_update_does_not_wait_for_the_gpu():
    learner = replace(GRID.learner(survey(GRID.env), 0, "cuda"), recorded=True)
    first, *others = learner.batches(scored_block(GRID.env), 4, spent=0.0)[:9]
    learner.update(first)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in others:
            learner.update(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")


class Waiting(torch.nn.Module):
    """Reads a value back from the GPU, so it cannot be recorded."""

    def __init__(self, shape):
        super().__init__()
        self.network = MLP(shape, (32,))

    def forward(self, features):
        assert features.min().item() >= 0
        return self.network(features)


@pytest.mark.parametrize(
    "settings",
    [
        {"network": Waiting, "lr": 0.01},
        {"objective": lambda batch: detailed_balance(batch)[batch.log_pf < 0]},
        {"optimizer": "adam"},
    ],
    ids=["own network", "own objective", "adam"],
)
def test_other_parts_train(train, settings):
    result = train(GFlowNet(env=GRID.env, **settings), steps=400, device="cuda")
    assert result.summary["tv"] <= 0.05


@pytest.mark.usefixtures("cluster")
def test_a_learner_on_the_gpu_trains_from_actors_on_the_cpu(train):
    summary = train(GRID, steps=600, actors=2, device="cuda").summary
    assert (summary["device"], summary["actors"], summary["tv"] <= 0.03) == ("cuda", 2, True)


def test_auto_takes_the_gpu_without_ray(train):
    summary = train(GRID, steps=400, device="auto").summary
    assert (summary["device"], summary["tv"] <= 0.03) == ("cuda", True)


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_a_checkpoint_moves_to_the_cpu_and_back(train, optimizer):
    train(GFlowNet(env=GRID.env, optimizer=optimizer), steps=400, device="cuda")
    for steps, device in ((420, "cpu"), (440, "cuda")):  # too few updates to learn it anew
        summary = resume("run", steps=steps, device=device, quiet=True).summary
        assert (summary["steps"], summary["device"], summary["tv"] <= 0.03) == (steps, device, True)


def test_a_run_from_a_gpu_loads_where_there_is_none(train):
    expected = train(GRID, steps=100, device="cuda").sample(50, seed=0)
    assert load("run").model.device.type == "cpu"
    code = (
        "import numpy, torch; from headrace.workflows import load; "
        "assert not torch.cuda.is_available(); numpy.save('drawn', load('run').sample(50, seed=0))"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", code], env=hidden, check=True)
    assert np.array_equal(np.load("drawn.npy"), expected)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("target", [ManyWell(dim=4), Ising(side=4)], ids=["real", "binary"])
def test_chains_run_on_a_gpu(train, target, compile):
    workflow = MCMC(target=target, temperatures=8, chains=64, compile=compile)
    result = train(workflow, steps=4000, device="cuda")
    assert (result.summary["device"], result.summary["compiled"]) == ("cuda", compile)
    mean, error = result.expectation(lambda x: x[:, 0] > 0)
    assert abs(mean - (0.5 if target.binary else 0.8443)) < 4.5 * error < 0.05
    assert abs(result.summary["log_z"] - target.log_z) < 4.5 * result.summary["log_z_se"] < 0.2


def test_a_module_is_copied_to_the_chains_gpu(train):
    class Bowl(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.centre = torch.nn.Parameter(torch.ones(3))

        def forward(self, x):
            return -(x - self.centre).square().sum(dim=1)

    result = train(MCMC(target=(bowl := Bowl()), dim=3, chains=64), steps=500, device="cuda")
    mean, error = result.expectation()
    assert (abs(mean - 1) < 4.5 * error).all()
    assert bowl.centre.is_cpu


@pytest.mark.parametrize(
    ("kind", "model", "shape"),
    [
        (Likelihood, "realnvp", (4,)),
        (Likelihood, "realnvp", (8, 8)),
        (Likelihood, "made", (30,)),
        (ContrastiveDivergence, "rbm", (30,)),
        (ContrastiveDivergence, "mlp", (4,)),
    ],
)
def test_models_of_data_train_on_a_gpu_and_resume_on_the_cpu(train, kind, model, shape):
    rng = np.random.default_rng(0)
    rows = rng.choice([60, 190], (2000, *[1] * len(shape))) + rng.integers(40, size=(2000, *shape))
    workflow = kind(data=rows > 100 if model in ("made", "rbm") else rows, model=model)
    summary = train(workflow, steps=600, device="cuda").summary
    assert summary["test_log_likelihood"] > summary["baseline_log_likelihood"]
    assert resume("run", workflow, steps=610, device="cpu").summary["status"] == "finished"


@pytest.mark.usefixtures("cluster")
def test_chains_on_ray_share_a_gpu(train):
    target, half = ManyWell(dim=4), {"GPU": 0.5}
    summary = train(MCMC(target=target), steps=2000, actors=2, actor_resources=half).summary
    assert summary["device"] == "cuda"
    assert abs(summary["log_z"] - target.log_z) < 4.5 * summary["log_z_se"] < 0.2


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are not two GPUs")
@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize("objective", ["subtb", "variance"])
def test_two_learners_train_over_nccl(train, objective):
    workflow = GFlowNet(env=GRID.env, objective=objective)
    summary = train(workflow, steps=600, actors=2, learners=2, device="cuda").summary
    assert (summary["learners"], summary["tv"] <= 0.03) == (2, True)
