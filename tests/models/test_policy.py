import numpy as np
import pytest
import torch
from problems import SMALL, random_paths, random_policy

from headrace.envs import HyperGrid, survey
from headrace.models import MLP, masked_log_softmax


def one_step(env, policy, state, action, backward):
    mask = (env.backward_mask if backward else env.forward_mask)(state[None])[0]
    logits = policy.logits(env, state[None], backward)[0].double().numpy()
    return logits[action] - np.logaddexp.reduce(logits[mask])


@pytest.mark.parametrize("learn_backward", [True, False])
@pytest.mark.parametrize("name", SMALL)
def test_packed_batches_agree_with_a_plain_loop(name, learn_backward):
    env, policy = SMALL[name], random_policy(SMALL[name])
    policy.learn_backward = learn_backward
    block, batches = random_paths(env, n=23, batch_size=5)
    batches = [policy.batch(paths) for paths in batches]
    log_pf, log_pb = (
        torch.cat([b.total(getattr(b, k)) for b in batches]) for k in ("log_pf", "log_pb")
    )
    for i in range(len(block)):
        states, actions, undo = block.select(np.array([i])).rows.values()
        forward = [one_step(env, policy, s, a, False) for s, a in zip(states, actions, strict=True)]
        backward = [
            one_step(env, policy, s, b, True) for s, b in zip(states[1:], undo, strict=False)
        ]
        assert log_pf[i].item() == pytest.approx(sum(forward), abs=1e-4)
        assert log_pb[i].item() == pytest.approx(sum(backward), abs=1e-4)


def test_equal_states_share_one_row():
    block, [paths] = random_paths(SMALL["grid"], inflows=False)
    assert len(paths.features) == len(np.unique(block.rows["state"], axis=0))


def test_masks_hold_against_huge_logits_and_give_finite_gradients():
    logits = torch.tensor([[1e9, -1e9, -1e9]], requires_grad=True)
    log_p = masked_log_softmax(logits, torch.tensor([[False, True, True]]))
    log_p[0, 1].backward()
    assert log_p.exp()[0].tolist() == pytest.approx([0, 0.5, 0.5])
    assert logits.grad.tolist() == [[0, 0.5, -0.5]]


@pytest.mark.parametrize("side", [5, 20, 70])
@pytest.mark.parametrize(("mixed", "tolerance"), [(False, 1e-4), (True, 0.1)])
def test_the_fast_paths_agree_with_a_plain_network(mixed, tolerance, side):
    torch.manual_seed(0)
    network = MLP(survey(HyperGrid(dim=3, side=side)), (32, 32), mixed)
    features = torch.randint(side, (333, 3))

    def fast():
        return torch.column_stack(list(network(features).values()))

    def plain():
        x = torch.nn.functional.one_hot(features, side).flatten(1).float()
        return network.head(network.trunk[1](network.trunk[0](x).relu()).relu())

    def results(outputs):
        gradients = torch.autograd.grad(outputs().square().sum(), list(network.parameters()))
        return [outputs(), torch.no_grad(outputs)(), *gradients]

    for got, exact in zip(results(fast), results(plain), strict=True):
        assert (got - exact).norm() <= tolerance * exact.norm()
