"""Each exact kernel keeps exact draws exact, and stops doing so without its Hastings term."""

import itertools
import math

import numpy as np
import pytest
import torch

from headrace.actors import kernels
from headrace.actors.compiler import Compiler, by_column
from headrace.actors.path import Path
from headrace.actors.stepper import Stepper
from headrace.envs import Ising
from headrace.envs.density import Density
from headrace.models.chains import KERNELS, Tuning

N, LIMIT = 20_000, 4.5
SHAPES = np.array([0.7, 3.0])
DENSE = np.array([[1.1, 0.3], [-0.2, 0.5]])


def log_gamma(x):
    """The logarithms of two gamma variables, which are strongly skewed."""
    return (x * x.new_tensor(SHAPES) - x.exp()).sum(dim=1)


class Tilted:
    """A 3×3 Ising model in an uneven field, so that no symmetry hides a fault."""

    ising, field = Ising(side=3, beta=0.25), torch.linspace(-1.5, 2.5, 9).double()
    blocks = ising.blocks

    def __call__(self, x):
        return self.ising(x) + x @ self.field.to(x)

    def log_odds(self, x):
        return self.ising.log_odds(x) + self.field.to(x)


STATES = torch.tensor(list(itertools.product([0.0, 1.0], repeat=9))).double()


def stepper(kernel, target, d, scale=None, beta=(1.0,), call=kernels.eagerly, seed=0):
    traits, scale = KERNELS[kernel], np.ones(d) if scale is None else scale
    density = Density.of(target, d, binary=traits.binary, gradient=traits.gradient)
    reference = np.linspace(0.8, 1.5, d)
    tuning = Tuning(
        kernel,
        np.full(d, 0.3),
        scale,
        reference,
        np.array(beta),
        np.array([0.6, 1.0]),
        (2, 4),
        "float64",
    )
    return Stepper(density, tuning, torch.Generator(), np.random.default_rng(seed), call, True)


def walk(stepper, path, z, steps, size=0.9):
    state, size = stepper.start(path, z), stepper.tensor(np.full((len(z), 1), size))
    for _ in range(steps):
        state, _ = stepper.step(path, state, size)
    return state


def continuous_error(kernel, scale):
    """In standard errors: the worst of several quantiles' shares, after 15 steps."""
    from scipy.stats import gamma

    start = np.log(np.random.default_rng(1).gamma(SHAPES, size=(N, 2)))
    chains = stepper(kernel, log_gamma, 2, scale)
    z = chains.tensor((start - 0.3) @ np.linalg.inv(scale if scale.ndim == 2 else np.diag(scale)))
    x = chains.path().x(walk(chains, chains.path(), z, 15).z).numpy()
    assert np.corrcoef(x[:, 1], start[:, 1])[0, 1] < 0.5, "the chains must move"
    levels = np.array([0.02, 0.2, 0.5, 0.8, 0.98])
    shares = (gamma.cdf(np.exp(x), SHAPES)[..., None] < levels).mean(axis=0)
    return np.abs((shares - levels) / np.sqrt(levels * (1 - levels) / N)).max()


def binary_error(kernel, beta=None):
    """Likewise for each site's mean and the mean log-density, against enumeration."""
    chains = stepper(kernel, Tilted(), 9)
    path = chains.path(None if beta is None else np.full(N, beta))
    everywhere = chains.path(None if beta is None else np.full(len(STATES), beta))
    p = everywhere.log_prob(everywhere.at(STATES)).softmax(dim=0)
    start = STATES[np.random.default_rng(1).choice(len(p), N, p=p.numpy())]
    z = walk(chains, path, start, 20 if kernel == "gwg" else 3).z
    assert (z != start).double().mean() > 0.1, "the chains must move"
    exact, found = (torch.column_stack([x, Tilted()(x)]) for x in (STATES, z))
    variance = p @ exact**2 - (p @ exact) ** 2
    return ((found.mean(dim=0) - p @ exact) / (variance / N).sqrt()).abs().max()


@pytest.fixture
def no_hastings_term(monkeypatch):
    accept = kernels.metropolis_accept
    monkeypatch.setattr(kernels, "metropolis_accept", lambda *a: accept(*a[:3], 0.0, a[4]))


@pytest.mark.parametrize("scale", [np.array([1.2, 0.6]), DENSE], ids=["diagonal", "dense"])
@pytest.mark.parametrize("kernel", ["rwmh", "mala", "hmc"])
def test_a_skewed_target_is_invariant(kernel, scale):
    assert continuous_error(kernel, scale) < LIMIT


@pytest.mark.parametrize("beta", [None, 0.4])
@pytest.mark.parametrize("kernel", ["gibbs", "block_gibbs", "gwg"])
def test_an_enumerated_ising_model_is_invariant(kernel, beta):
    assert binary_error(kernel, beta) < LIMIT


@pytest.mark.usefixtures("no_hastings_term")
@pytest.mark.parametrize("kernel", ["mala", "hmc", "gwg"])
def test_invariance_fails_without_the_hastings_term(kernel):
    assert (
        binary_error(kernel) if kernel == "gwg" else continuous_error(kernel, DENSE)
    ) > 3 * LIMIT


@pytest.mark.parametrize("kernel", ["rwmh", "gibbs", "block_gibbs"])
def test_kernels_without_such_a_term_fail_with_a_wrong_ratio(kernel, monkeypatch):
    ratio, gradient = kernels._log_ratio, Path.gradient
    monkeypatch.setattr(kernels, "_log_ratio", lambda *args: ratio(*args) / 2)
    monkeypatch.setattr(Path, "gradient", lambda *args: gradient(*args) / 2)
    error = continuous_error(kernel, DENSE) if kernel == "rwmh" else binary_error(kernel)
    assert error > 3 * LIMIT


@pytest.mark.parametrize("epsilon", [0.1, 0.5])
def test_unadjusted_langevin_has_its_known_bias(epsilon):
    path = Path(Density.of(lambda x: -(x**2).sum(dim=1) / 2, 1))
    generator = torch.Generator().manual_seed(0)
    state, step = path.at(torch.zeros(5 * N, 1)), torch.tensor(math.sqrt(2 * epsilon))
    for _ in range(80):
        noise, u = (
            torch.randn(5 * N, 1, generator=generator),
            torch.rand(5 * N, generator=generator),
        )
        state, _ = kernels.unadjusted_langevin(path, state, step, noise, u)
    error = LIMIT * math.sqrt(2 / (5 * N))
    assert state.z.var().item() == pytest.approx(1 / (1 - epsilon / 2), rel=error)
    assert state.z.var() > 1 + error


@pytest.mark.parametrize("sign", [1, -1])
def test_swaps_keep_each_rung_and_a_wrong_sign_does_not(sign, monkeypatch):
    test = kernels.metropolis_test
    monkeypatch.setattr(kernels, "metropolis_test", lambda ratio, u: test(sign * ratio, u))
    chains, rng = stepper("gibbs", Tilted(), 9), np.random.default_rng(1)
    ends = [chains.path(np.full(len(STATES), beta)) for beta in (1.0, 0.3)]
    p = torch.stack([end.log_prob(end.at(STATES)).softmax(dim=0) for end in ends])
    z = torch.cat([STATES[rng.choice(len(STATES), N, p=one.numpy())] for one in p])
    path, partner = chains.path(np.repeat([1.0, 0.3], N)), torch.arange(2 * N).roll(N)
    state, _, source = kernels.swap(path, path.at(z), partner, chains.uniform(2 * N))
    assert sorted(source.tolist()) == list(range(2 * N))
    assert (source == partner).double().mean() > 0.2
    log_p = Tilted()(STATES)
    error = (state.log_p.view(2, N).mean(dim=1) - p @ log_p) / log_p.std() * math.sqrt(N)
    assert (error.abs().max() < LIMIT) == (sign == 1)


@pytest.mark.parametrize("kernel", ["gibbs", "block_gibbs"])
def test_a_sweep_is_reversible(kernel):
    """Then one site before and another after covary alike, whichever is which."""
    p, chains = (Tilted()(STATES)).softmax(dim=0), stepper(kernel, Tilted(), 9)
    differences = []
    for seed in range(200):
        before = STATES[np.random.default_rng(seed + 1).choice(len(p), 500, p=p.numpy())]
        after = walk(chains, chains.path(), before, 1).z
        differences.append((before[:, 1] * after[:, 2] - before[:, 2] * after[:, 1]).mean())
    assert abs(np.mean(differences)) < LIMIT * np.std(differences) / math.sqrt(200)


@pytest.mark.parametrize("bad", [-math.inf, math.nan, math.inf])
@pytest.mark.parametrize("kernel", ["rwmh", "mala", "ula", "hmc"])
def test_a_proposal_without_a_finite_density_is_never_accepted(kernel, bad):
    chains = stepper(kernel, lambda x: torch.where(x[:, 0] > 0, -x[:, 0], bad), 1)
    state = walk(chains, chains.path(), torch.ones(2000, 1).double(), 10)
    _, log_ratio = chains.step(chains.path(), state, torch.ones(1, 1))
    assert (chains.path().x(state.z) > 0).all()
    assert log_ratio.isnan().any() == (bad != -math.inf)


def test_a_uniform_of_zero_does_not_accept_everything():
    log_ratio = torch.tensor([-50.0, -math.inf, math.nan, 0.0])
    for u in (0.0, 1 - 2.0**-24):
        assert kernels.metropolis_test(log_ratio, torch.full((4,), u)).tolist() == [0, 0, 0, 1]


def test_noise_is_normal_and_no_two_chains_or_coordinates_share_it():
    from scipy.stats import kstest

    chains = stepper("mala", log_gamma, 5)
    noise = torch.stack([chains.normal(8, 5).flatten() for _ in range(4000)])
    assert kstest(noise.flatten(), "norm").pvalue > 1e-3
    for values in (noise, noise**2):
        assert (values.T.corrcoef() - torch.eye(40)).abs().max() < LIMIT / math.sqrt(4000)


def in_place_and_strided(x):
    centred = x.new_ones(2).expand(len(x), 2) * 0.5
    centred += x
    return (-(centred**2)).cumsum(dim=1)[:, -1]


def regression(x):
    """It has each operation that is rewritten for the compiler."""
    rows = torch.linspace(-1, 1, 60).double().view(20, 3).sin()
    slopes, scale = x.split([3, 1], dim=1)
    fit = torch.distributions.StudentT(4.0, slopes @ rows.T, scale.exp()).log_prob(rows[:, 0])
    return fit.sum(dim=1) - torch.stack(x.unbind(1), dim=-1).square().sum(dim=1)


@pytest.mark.parametrize(
    ("kernel", "target", "d"),
    [
        ("hmc", regression, 4),
        ("mala", in_place_and_strided, 2),
        ("block_gibbs", Tilted(), 9),
        ("gwg", Tilted(), 9),
    ],
)
def test_compiled_steps_are_the_eager_steps(kernel, target, d, compiles):
    rng, compiler = np.random.default_rng(0), Compiler()
    scale, z = np.eye(d) + rng.normal(size=(d, d)) / 5, rng.integers(2, size=(37, d))
    ends = []
    for call in (kernels.eagerly, compiler):
        chains = stepper(kernel, target, d, scale, call=call)
        ends.append(walk(chains, chains.path(np.linspace(0, 1, 37)), chains.tensor(z), 6, 0.1))
    assert compiler.obstacle is None
    assert (ends[0].z.numpy() != z).any(axis=1).mean() > 0.8
    torch.testing.assert_close(ends[1], ends[0], atol=1e-4, rtol=1e-4, check_stride=False)


@pytest.mark.parametrize(
    "target",
    [
        lambda x: -(x**2).sum(dim=1) * (1 if x.max() > 0 else 2),
        lambda x: -torch.from_numpy(x.detach().numpy() ** 2).sum(dim=1),
    ],
    ids=["branch", "numpy"],
)
def test_a_target_that_looks_at_values_runs_eagerly(target):
    compiler, z = Compiler(), by_column(torch.ones(16, 2).double())
    eager, tried = (stepper("rwmh", target, 2, call=call) for call in (kernels.eagerly, compiler))
    assert torch.equal(walk(eager, eager.path(), z, 5).z, walk(tried, tried.path(), z, 5).z)
    assert compiler.obstacle
