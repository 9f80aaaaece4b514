from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
import torch
from problems import SMALL, exact_policy, random_paths, random_policy
from torch._subclasses import FakeTensorMode

from headrace.envs import survey
from headrace.learners import huber, squared, subtrajectory_balance
from headrace.learners.objectives import OBJECTIVES, backward_agreement
from headrace.workflows import GFlowNet


@pytest.mark.parametrize("objective", [*OBJECTIVES.values(), backward_agreement])
@pytest.mark.parametrize("name", SMALL)
def test_each_objective_is_zero_on_exact_flows(name, objective):
    _, [paths] = random_paths(SMALL[name])
    assert objective(exact_policy(SMALL[name]).batch(paths), squared).max() < 1e-9


@pytest.mark.parametrize("objective", OBJECTIVES.values())
@pytest.mark.parametrize("name", SMALL)
def test_each_objective_notices_one_wrong_reward(name, objective):
    _, [paths] = random_paths(SMALL[name])
    paths.log_reward[7] += 1
    assert objective(exact_policy(SMALL[name]).batch(paths), squared).max() > 0.1


@pytest.mark.parametrize("decay", [0.5, 0.9, 1.0])
def test_subtrajectory_balance_agrees_with_its_formula(decay):
    _, [paths] = random_paths(SMALL["grid"])
    batch = random_policy(SMALL["grid"]).batch(paths)
    losses, weights = [], []
    for (a, b), log_r in zip(pairwise(batch.offsets.tolist()), batch.log_reward, strict=True):
        flow = [*batch.log_flow[a:b], log_r]
        for i, j in combinations(range(b - a + 1), 2):
            residual = flow[i] + (batch.log_pf - batch.log_pb)[a + i : a + j].sum() - flow[j]
            losses.append(residual.item() ** 2)
            weights.append(decay ** (j - i))
    got = subtrajectory_balance(batch, squared, decay).mean().item()
    assert got == pytest.approx(np.average(losses, weights=weights), rel=1e-4)


def test_huber_caps_its_slope_later_for_what_is_sampled_too_rarely():
    residual = torch.tensor([-9.0, -2.0, 0.5, 9.0], requires_grad=True)
    (loss := huber(residual)).sum().backward()
    assert loss.tolist() == [32.5, 2.0, 0.125, 8.5]
    assert residual.grad.tolist() == [-5.0, -2.0, 0.5, 1.0]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("name", ["grid", "sequences", "graph0"])
def test_padding_changes_no_loss_and_no_update(name, objective):
    env = SMALL[name]
    block, _ = random_paths(env)
    block = block.with_items(log_score=np.resize([-1, 0, 1, -np.inf], len(block)))
    workflow = GFlowNet(env=env, objective=objective, optimizer=torch.optim.SGD, lr=0.01)
    plain, padded = (
        replace(workflow.learner(survey(env), 0, "cpu"), recorded=recorded)
        for recorded in (False, True)
    )
    for learner in (plain, padded):
        for batch_size in (16, 1):
            for batch in learner.batches(block, batch_size, spent=0.0):
                learner.update(batch)
    assert padded.metrics()["loss"] == pytest.approx(plain.metrics()["loss"], rel=1e-4)
    for name, array in plain.weights().items():
        assert padded.weights()[name] == pytest.approx(array, abs=1e-4)


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("name", ["grid", "sequences"])
def test_whole_updates_run_on_another_device(name, objective, optimizer):
    """Fake tensors refuse to mix devices, and to give up a value, which would stall a GPU."""
    env = SMALL[name]
    block, _ = random_paths(env)
    block = block.with_items(log_score=np.resize([-1, 0, 1, -np.inf], len(block)))
    workflow = GFlowNet(
        env=env,
        objective=objective,
        hidden=(8,),
        optimizer=torch.optim.Adam if optimizer == "adam" else optimizer,
    )
    learner = workflow.learner(survey(env), 0, "meta")
    with FakeTensorMode(allow_non_fake_inputs=True):
        for _ in range(2):
            for paths in learner.batches(block, 20, spent=0.0):
                learner.update(paths)
    assert learner.descent.step == 4
    assert {p.grad.device.type for p in learner.policy.network.parameters()} == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_trains_on_a_gpu(train, objective):
    result = train(GFlowNet(env=SMALL["grid"], objective=objective), steps=400, device="cuda")
    assert result.summary["tv"] <= 0.03
