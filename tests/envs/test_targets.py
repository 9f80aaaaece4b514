import itertools
import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, constraints

from headrace.envs import Funnel, GaussianMixture, InputError, Ising, ManyWell
from headrace.envs.params import Layout, Param, column_names


@pytest.mark.parametrize(
    ("side", "beta", "log_z"),
    [
        (4, 0.3, 12.785523),
        (8, 0.4406868, 60.141781),
        (16, 0.4406868, 238.642257),
        (16, 0.6, 310.487039),
    ],
)
def test_kaufmans_formula(side, beta, log_z):
    assert Ising(side=side, beta=beta).log_z == pytest.approx(log_z, abs=1e-5)


@pytest.mark.parametrize(("side", "beta"), [(3, 0.1), (3, 0.9), (4, 0.44)])
def test_ising_sums_to_its_log_z(side, beta):
    states = torch.tensor(list(itertools.product([0.0, 1.0], repeat=side * side))).double()
    ising = Ising(side=side, beta=beta)
    assert ising(states).logsumexp(dim=0).item() == pytest.approx(ising.log_z)


@pytest.mark.parametrize("side", range(3, 9))
def test_no_neighbours_share_a_block(side):
    colours = Ising(side=side).blocks.view(side, side)
    assert all((colours != colours.roll(1, axis)).all() for axis in (0, 1))


@pytest.mark.parametrize(
    "target",
    [
        ManyWell(dim=2),
        GaussianMixture(),
        GaussianMixture(means=[[0, 1], [3, 0]], weights=[1, 3], scales=[0.5, 2]),
    ],
)
def test_densities_integrate_to_their_log_z(target):
    line = torch.arange(-16, 16, 0.05).double()
    total = target(torch.cartesian_prod(line, line)).logsumexp(dim=0) + 2 * math.log(0.05)
    assert total.item() == pytest.approx(target.log_z, abs=1e-6)


def test_the_standard_many_well_and_funnel():
    assert ManyWell().log_z == pytest.approx(164.6957, abs=1e-4)
    x = torch.randn(5, 10, generator=torch.Generator().manual_seed(0)).double()
    expected = Normal(0, 3).log_prob(x[:, 0]) + Normal(0, (x[:, :1] / 2).exp()).log_prob(
        x[:, 1:]
    ).sum(1)
    torch.testing.assert_close(Funnel()(x), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "given",
    [
        (),
        3,
        ((2, 2), constraints.positive),
        "interval(-1, 2.5)",
        (2, 3, "simplex"),
        (3, 3, "corr_cholesky"),
        "less_than(0)",
    ],
    ids=str,
)
def test_parameters_invert_and_have_the_right_jacobian(given):
    param = Param.parse("p", given)
    assert Param.parse("p", param.describe()).describe() == param.describe()
    layout = Layout({"first": Param(()), "p": param})
    x = torch.tensor(np.random.default_rng(0).normal(size=(2, layout.dim)))
    values, log_jacobian = layout.constrain(x)
    assert param.constraint.check(values["p"]).all()
    torch.testing.assert_close(layout.from_columns(layout.to_columns(x)), x)

    free = np.ones(param.shape, dtype=bool)  # the coordinates that a density is written in
    if "simplex" in str(given):
        free[..., -1] = False
    free = np.tril(free, -1) if "corr" in str(given) else free
    full = torch.autograd.functional.jacobian(lambda row: layout.to_columns(row[None])[0], x[0])
    torch.testing.assert_close(full[np.append(True, free)].slogdet()[1], log_jacobian[0])


def test_columns_are_named_as_in_arviz():
    assert column_names({"a": (), "b": (2,), "c": (1, 2)}) == [
        "a",
        "b[0]",
        "b[1]",
        "c[0, 0]",
        "c[0, 1]",
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("postive", "Did you mean 'positive'"),
        ("simplex", "does not suit"),
        ((2, 3, "corr_cholesky"), "does not suit"),
        (0, "positive sizes"),
        ("interval(1, 0)", "the lower one first"),
        ("interval(0", "quote it in YAML"),
        (constraints.boolean, "no bijection"),
        (2.5, "neither a size nor"),
    ],
)
def test_a_bad_parameter_is_explained(given, message):
    with pytest.raises(InputError, match=message):
        Param.parse("p", given)
