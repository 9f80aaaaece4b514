import numpy as np
import pytest
import torch

from headrace.envs import HeadraceError
from headrace.learners import SOAP
from headrace.learners.gradient import Descent
from headrace.learners.tally import Tally
from headrace.learners.target import Target
from headrace.models import archive


def ill_conditioned(optimizer):
    torch.manual_seed(0)
    x = torch.randn(200, 12) * torch.logspace(0, -2, 12) @ torch.linalg.qr(torch.randn(12, 12)).Q
    y, model = x @ torch.randn(12, 6), torch.nn.Linear(12, 6)
    descent = Descent(model, optimizer(model.parameters(), lr=0.03))
    return descent, lambda: (model(x) - y).square().mean()


def descend(descent, loss, steps):
    for _ in range(steps):
        descent.apply(descent.gradient(loss()))
    return descent.weights(averaged=True)["weight"]


def test_soap_finds_the_weak_directions_that_adam_misses():
    torch.manual_seed(0)
    _ = torch.randn(200, 12), torch.randn(12, 12)
    answer = torch.randn(12, 6).T.numpy()
    soap, adam = (
        np.abs(descend(*ill_conditioned(o), 400) - answer).mean() for o in (SOAP, torch.optim.Adam)
    )
    assert soap < 0.05 < adam / 3


@pytest.mark.parametrize("optimizer", [SOAP, torch.optim.Adam, torch.optim.SGD])
def test_a_restored_descent_goes_on_as_if_never_stopped(optimizer):
    first, second = ill_conditioned(optimizer), ill_conditioned(optimizer)
    descend(*first, 15)
    second[0].restore(archive.unpack(archive.pack(first[0].state()), "it"))
    assert descend(*second, 15) == pytest.approx(descend(*first, 15), abs=1e-5)


def test_a_loss_that_is_not_finite_stops_the_weights_from_leaving():
    descent, loss = ill_conditioned(SOAP)
    for factor in (1, 1, torch.nan, 1):
        descent.apply(descent.gradient(loss() * factor))
    with pytest.raises(HeadraceError, match="not finite at update 3"):
        descent.weights()


@pytest.mark.parametrize("log_best", [-900.0, 0.0, 900.0])
def test_the_floor_leaves_zeros_a_negligible_share_at_any_scale(log_best):
    log_r = Target(log_states=40, anneal_steps=0).log_rewards(np.array([log_best, -np.inf]), 2, 0)
    assert log_r[0] == log_best
    assert np.exp(log_r[1] + 40 - log_best) == pytest.approx(1e-3)


def test_a_zero_never_looks_better_than_a_positive_reward():
    log_r = Target(10, anneal_steps=0).log_rewards(np.array([0, -900, -np.inf, -1e9]), 4, 0)
    assert log_r.tolist() == [0, -900, -900, -900]


@pytest.mark.parametrize(("steps", "spent"), [(10, 0.0), (1, 1 / 3)])
def test_annealing_ends_on_its_schedule_or_by_a_third_of_the_budget(steps, spent):
    target, log_r = Target(log_states=5, anneal_steps=10), np.array([0.0, -100.0])
    assert np.ptp(target.log_rewards(np.tile(log_r, steps), 2, 0.0)[:2]) == pytest.approx(4)
    assert target.log_rewards(log_r, 2, spent).tolist() == log_r.tolist()


@pytest.mark.parametrize(("n", "tolerance"), [(5000, 0), (500_000, 4 * 2**-8)])
def test_the_tally_counts_distinct_objects_and_keeps_the_best(n, tolerance):
    ids = np.random.default_rng(0).permutation(np.tile(np.arange(n), 2))
    states = np.stack([ids % 1000, ids // 1000], axis=1).astype(np.int16)
    tally = Tally.empty(states[0])
    for part in np.array_split(np.arange(2 * n), 20):
        tally.add(states[part], ids[part].astype(float))
    assert tally.count() == pytest.approx(n, rel=tolerance)
    assert tally.best_log_rewards.tolist() == list(range(n - 1, n - 101, -1))
