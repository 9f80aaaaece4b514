"""Flows, MADE and the scaling against exact answers, with random weights and in float64."""

import math
from itertools import product

import numpy as np
import pytest
import torch

from headrace.envs.data import read_data
from headrace.models.energies import RBM, exact_log_z, mlp_energy
from headrace.models.feed import Feed, dequantised
from headrace.models.made import MADE
from headrace.models.realnvp import multiscale, realnvp
from headrace.models.scaling import Scaled, Scaling
from headrace.models.weights import export, load_weights

FLOWS = {
    "realnvp": ((5,), lambda: realnvp(5, 5, [8, 8])),
    "realnvp with stairs": ((4,), lambda: realnvp(4, 4, [8], stairs=True)),
    "one column": ((1,), lambda: realnvp(1, 4, [8])),
    "nice": ((3,), lambda: realnvp(3, 4, [8], additive=True)),
    "multi-scale": ((1, 16, 16), lambda: multiscale((1, 16, 16), [2, 3], stairs=True)),
    "multi-scale nice": ((2, 8, 10), lambda: multiscale((2, 8, 10), [2], additive=True)),
    "odd image": ((3, 3, 5), lambda: multiscale((3, 3, 5), [4, 4], stairs=True)),
}


def randomised(build, sd=0.15):
    torch.manual_seed(0)
    model = build().double()
    for parameter in model.parameters():
        parameter.data += sd * torch.randn_like(parameter)
    return model


def every_vector(dim):
    return torch.tensor(list(product([0.0, 1.0], repeat=dim)), dtype=torch.float64)


def fitted_scaling(rows):
    data = read_data(rows)
    scaling = Scaling(data.schema)
    x = dequantised(data.schema, data.train, np.random.default_rng(0))
    scaling.fit(x, data)
    return scaling, x


def assert_is_a_bijection_with_its_log_det(layer, x):
    z, log_det = layer(x)
    assert (z.flatten(1) - x.flatten(1)).abs().max() > 0.01
    assert log_det.abs().min() > 1e-3
    torch.testing.assert_close(layer.inverse(z), x, atol=1e-8, rtol=1e-9)
    jacobian = torch.func.jacrev(lambda one: layer(one[None])[0].flatten())(x[1])
    assert jacobian.flatten(1).slogdet()[1].item() == pytest.approx(log_det[1].item(), abs=1e-7)


@pytest.mark.parametrize("name", FLOWS)
def test_a_flow_inverts_has_its_log_determinant_and_reloads(name):
    shape, build = FLOWS[name]
    flow = randomised(build)
    x = torch.randn(3, *shape, dtype=torch.float64)
    assert_is_a_bijection_with_its_log_det(flow, x)
    torch.testing.assert_close(flow.log_prob(x[:1]), flow.log_prob(x)[:1])
    flow.log_prob(x).sum().backward()
    assert [name for name, p in flow.named_parameters() if not p.grad.abs().sum() > 0] == []

    again = build().double()
    load_weights(again, export(flow.state_dict()))
    assert again.log_prob(x).tolist() == flow.log_prob(x).tolist()
    assert again.sample(2).shape == (2, *shape)


@pytest.mark.parametrize("kind", ["table", "pixels"])
def test_the_scaling_is_a_flow_too(kind):
    rng = np.random.default_rng(0)
    table = np.c_[rng.lognormal(0, 2, 500), 1e9 + rng.normal(size=500), rng.standard_cauchy(500)]
    pixels = rng.integers(256, size=(500, 3, 2)) * (rng.random((500, 3, 2)) < 0.5)
    scaling, x = fitted_scaling(table if kind == "table" else pixels)
    assert_is_a_bijection_with_its_log_det(scaling, x)
    y = scaling(x)[0]
    assert (y.std().item(), y.abs().max().item() < 6) == (pytest.approx(1, abs=0.05), True)


@pytest.mark.parametrize("additive", [False, True])
def test_a_density_in_the_users_units_integrates_to_1_and_matches_its_samples(additive):
    rng = np.random.default_rng(0)
    scaling, _ = fitted_scaling(np.c_[rng.gamma(9, 30, 500), rng.normal(-1, 0.01, 500)])
    flow = randomised(lambda: realnvp(2, 4, [8], additive, stairs=not additive), sd=0.1)
    ends = scaling.inverse(torch.tensor([[-7.0, -7.0], [7.0, 7.0]]))
    axes = [torch.linspace(low, high, 600, dtype=torch.float64) for low, high in ends.T]
    with torch.no_grad():
        mass = Scaled(scaling, flow)(mesh := torch.cartesian_prod(*axes)).exp()
        mass *= math.prod(axis[1] - axis[0] for axis in axes)
        samples = scaling.inverse(flow.sample(n := 4000))
    assert mass.sum().item() == pytest.approx(1, abs=1e-3)
    assert ((mass @ mesh - samples.mean(dim=0)).abs() < 4 * samples.std(dim=0) / n**0.5).all()


def test_any_two_columns_are_parted_by_some_coupling():
    flow = randomised(lambda: realnvp(10, 8, [8], additive=True), sd=0.3)
    hessian = torch.func.hessian(lambda x: flow.log_prob(x[None])[0])(torch.randn(10).double())
    assert (hessian != 0).all()


@pytest.mark.parametrize(("dim", "hidden"), [(1, [4]), (2, [1]), (6, [16]), (7, [5, 12, 9])])
def test_made_sums_to_1_and_samples_what_it_scores(dim, hidden):
    made, x, n = randomised(lambda: MADE([dim], hidden), sd=0.7), every_vector(dim), 40_000
    p = made.log_prob(x).exp().detach()
    assert p.sum().item() == pytest.approx(1, abs=1e-12)
    codes = made.sample(n) @ 2.0 ** torch.arange(dim).flip(0).double()
    seen = codes.long().bincount(minlength=len(x)) / n
    assert ((seen - p).abs() < 4.5 * ((p * (1 - p) + 1 / n) / n).sqrt()).all()


@pytest.mark.parametrize(
    "build", [lambda: RBM(7, 3), lambda: RBM(7, 30), lambda: mlp_energy([7], [8], binary=True)]
)
def test_exact_log_z_is_the_sum_over_every_vector(build):
    energy = randomised(build, sd=0.5)
    assert exact_log_z(energy, [7]) == pytest.approx(energy(every_vector(7)).logsumexp(0).item())


def test_a_large_model_has_no_exact_log_z():
    assert exact_log_z(RBM(40, 40), [40]) is None


def test_an_epoch_deals_each_row_once_within_its_cell():
    data = read_data(5 * np.random.default_rng(0).permutation(50), validation=0, test=0)
    feed = Feed(data.schema, data.train, Scaling(data.schema, False), np.random.default_rng(0))
    dealt = torch.cat([feed.take(n) for n in (30, 70)]).view(2, 50)
    assert [sorted(epoch) for epoch in (dealt / 5).round().tolist()] == [list(range(50))] * 2
    assert dealt.unique().numel() == 100
