"""Chains and annealing under energy models, against exact answers."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import logit

from headrace.actors.walker import Moves, Walker
from headrace.learners.bridge import importance_estimate
from headrace.learners.contrastive import contrastive_divergence
from headrace.models.energies import RBM, exact_log_z, mlp_energy
from headrace.models.weights import load_weights


def randomised(model, sd=0.7):
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data = sd * torch.randn(parameter.shape, generator=generator)
    return model


def walker(energy, dim, kernel, jumps=0, **how):
    return Walker(energy, [dim], Moves(kernel, jumps, **how), np.random.SeedSequence(0))


class TwoWells(torch.nn.Module):
    """Narrow Gaussians at ±1 in each of two coordinates, with weights 1/5 and 4/5, times e²."""

    def forward(self, x):
        wells = [math.log(w) - ((x - at) ** 2).sum(dim=1) / 0.02 for w, at in ((0.2, -1), (0.8, 1))]
        return torch.logaddexp(*wells) - math.log(0.02 * math.pi) + 2


@pytest.mark.parametrize(("sweeps", "agrees"), [(40, True), (0, False)])
def test_the_contrastive_gradient_is_the_likelihoods(sweeps, agrees):
    rbm, n = randomised(RBM(6, 4)), 20_000
    states = torch.tensor(list(product([0.0, 1.0], repeat=6)))
    data = states[np.random.default_rng(0).integers(20, size=n)]
    exact = torch.autograd.grad(rbm(states).logsumexp(0) - rbm(data).mean(), rbm.parameters())
    samples = walker(randomised(RBM(6, 4)), 6, "block_gibbs").walk(data, sweeps, data)
    found = torch.autograd.grad(
        contrastive_divergence(rbm, torch.cat([data, samples])), rbm.parameters()
    )
    error = max((a - b).abs().max() for a, b in zip(exact, found, strict=True))
    assert (error < 4 * 0.5 / n**0.5) == agrees  # each statistic lies between 0 and 1


@pytest.mark.parametrize(("jumps", "share"), [(4, 0.8), (0, 0.5)])
def test_jumps_find_the_weights_of_separate_modes(jumps, share):
    n, chains = 2000, walker(TwoWells(), 2, "mala", jumps)
    noise = torch.randn(n, 2, generator=torch.Generator().manual_seed(0))
    x = anchors = torch.tensor([[-1.0], [1.0]]).repeat(n // 2, 1) + 0.1 * noise
    for _ in range(30):
        x = chains.walk(x, 3, anchors, tune=True)
    assert (x[:, 0] > 0).float().mean().item() == pytest.approx(share, abs=4 * 0.5 / n**0.5)
    assert chains.acceptance == pytest.approx(0.57, abs=0.1)


@pytest.mark.parametrize(("jumps", "share"), [(1, 0.8), (0, 0.5)])
def test_an_rbms_jumps_find_the_weights_of_separate_modes(jumps, share):
    """Its one hidden unit is on with chance 0.8, and turns 100 bits from mostly 0 to mostly 1."""
    rbm, n = RBM(100, 1), 2000
    given = {"weight": 4.0, "visible_bias": -2.0, "hidden_bias": math.log(4) - 200}
    for name, value in given.items():
        getattr(rbm, name).data.fill_(value)
    x = anchors = (torch.arange(n) % 2.0)[:, None].repeat(1, 100)
    chains = walker(rbm, 100, "block_gibbs", jumps)
    for _ in range(20):
        x = chains.walk(x, 1, anchors)
    assert (x.mean(dim=1) > 0.5).float().mean().item() == pytest.approx(share, abs=2 / n**0.5)


@pytest.mark.parametrize(
    ("build", "dim", "kernel"),
    [
        (lambda: randomised(RBM(30, 8)), 30, "block_gibbs"),
        (lambda: randomised(mlp_energy([8], [8], binary=True)), 8, "gwg"),
        (TwoWells, 2, "mala"),
        (TwoWells, 2, "ula"),
    ],
)
def test_annealing_finds_log_z_in_both_directions(build, dim, kernel):
    energy, n = build(), 1000
    chains, exact = walker(energy, dim, kernel), 2.0
    if isinstance(energy, TwoWells):
        chains.step_size, rng = 0.15, np.random.default_rng(0)
        draws = rng.choice([-1, 1], (n, 1), p=[0.2, 0.8]) + 0.1 * rng.normal(size=(n, 2))
    else:
        exact, draws = exact_log_z(energy, [dim]), torch.zeros(n, dim)
        draws = chains.walk(draws, 150, draws).numpy()
    up, down = chains.anneal(draws, np.linspace(-1, 1, dim), 200)
    for sign, log_weights in ((1, up), (-1, -down)):
        estimate, error = importance_estimate(log_weights)
        assert sign * estimate == pytest.approx(exact, abs=4 * error)
        assert error < 0.06
    assert up.mean() < exact < down.mean()


def test_annealing_finds_the_published_rbms_log_z(data):
    rbm, saved = RBM(784, 500), dict(np.load(data / "mnist/rbm_CD25_500.npz"))
    load_weights(rbm, {"weight": saved.pop("W")} | saved)
    rows = np.load(data / "mnist/binarized.npz")["test"]
    log_odds = logit((rows.sum(axis=0) + 0.5) / (len(rows) + 1))
    up, _ = walker(rbm, 784, "block_gibbs").anneal(rows[:50], log_odds, 2000)
    estimate, error = importance_estimate(up)
    assert estimate == pytest.approx(451.28, abs=4 * error)
    assert error < 0.6


def test_compiled_chains_follow_new_weights(compiles):
    ends = []
    for compile in (False, True):
        energy, x = mlp_energy([2], [16], binary=False), torch.linspace(-1, 1, 64).view(32, 2)
        chains = walker(energy, 2, "ula", step_size=0.3, compile=compile)
        randomised(energy).requires_grad_(False)
        x = chains.walk(x, 2, x)
        load_weights(energy, {name: -t.numpy() for name, t in energy.state_dict().items()})
        ends.append(chains.walk(x, 2, x))
    assert (chains.compiler.obstacle, chains.compiler.seconds > 0) == (None, True)
    torch.testing.assert_close(*ends, atol=1e-4, rtol=0)
