"""Whole runs against exact answers. Tolerances are 4.5 of the run's own standard errors."""

import math
import signal

import arviz
import numpy as np
import posteriors
import pytest
import torch
from torch import distributions as D

from headrace.envs import (
    ConvergenceWarning,
    GaussianMixture,
    HeadraceError,
    InputError,
    Ising,
    ManyWell,
)
from headrace.workflows import MCMC, load, resume
from headrace.workflows.loop import Loop

unconverged = pytest.mark.filterwarnings("ignore::headrace.envs.ConvergenceWarning")


def normal(x):
    return -(x**2).sum(dim=1) / 2


@pytest.fixture
def draw(train):
    def draw(target, steps=600, options=None, **settings):
        return train(
            MCMC(target=target, **{"compile": False} | settings), steps=steps, **options or {}
        )

    return draw


def assert_mean(result, function, exact, error=0.05):
    mean, se = result.expectation(function)
    assert np.all(np.abs(mean - np.asarray(exact)) <= 4.5 * se)
    assert np.all(se < error)


def assert_log_z(result, exact, error=0.1):
    assert abs(result.summary["log_z"] - exact) < 4.5 * result.summary["log_z_se"] < 4.5 * error


@pytest.mark.parametrize("name", posteriors.MODELS)
def test_posteriordb(name, data, train):
    path = data / f"posteriordb/{name}.json"
    result = train(posteriors.posterior(path, compile=False), steps=600)
    mean_error, sd_error = posteriors.errors(path, result)
    assert mean_error < 0.05
    assert sd_error < 0.05
    assert result.summary["rhat_max"] < 1.01


@pytest.mark.parametrize(("kernel", "steps"), [("hmc", 400), ("mala", 1500), ("rwmh", 4000)])
def test_a_distant_and_badly_scaled_gaussian(draw, kernel, steps):
    mean = torch.tensor([300.0, -2.0, 0.0]).double()
    root = torch.tensor([[1e-2, 0, 0], [99, 10, 0], [0, 0, 1]]).double()
    target = D.MultivariateNormal(mean, scale_tril=root)
    result = draw(target.log_prob, steps, dim=3, kernel=kernel)
    assert result.summary["mass"] == "dense"
    for power, exact in ((1, 0), (2, 1)):
        assert_mean(result, lambda x, k=power: ((x - mean) @ root.inverse().T) ** k, exact)
    assert_log_z(result, 0)


def test_constrained_parameters_follow_their_distributions(draw):
    def log_density(p):
        weights = D.Dirichlet(torch.tensor([0.7, 2.0, 5.0])).log_prob(p["w"])
        rest = D.Gamma(3.0, 2.0).log_prob(p["rate"]).sum() + D.Beta(2.0, 5.0).log_prob(p["p"])
        return weights + rest + D.LKJCholesky(3, 2.0).log_prob(p["L"])

    params = {"w": (3, "simplex"), "rate": (2, D.constraints.positive), "p": "unit_interval"}
    result = draw(log_density, params=params | {"L": (3, 3, "corr_cholesky")})
    assert result.posterior["L"].shape == (256, 600, 3, 3)
    assert_mean(result, lambda p: p["w"], np.array([0.7, 2, 5]) / 7.7)
    assert_mean(result, lambda p: p["rate"], 1.5)
    assert_mean(result, lambda p: p["p"], 2 / 7)
    assert_mean(result, lambda p: (p["L"] @ p["L"].T)[2, 1] ** 2, 1 / 6)
    assert_log_z(result, 0)
    points = result.sample(5, seed=0)
    exact = torch.vmap(log_density, randomness="same")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(D.Distribution, "_validate_args", False)
        expected = exact({name: torch.tensor(value) for name, value in points.items()})
    np.testing.assert_allclose(
        result.log_prob(points) + result.summary["log_z"], expected, atol=1e-3
    )


def test_separated_modes_are_tempered_and_get_their_weights(draw):
    target = GaussianMixture(means=[[-15, 0], [15, 5]], weights=[1, 4], scales=[1, 2])
    result = draw(target, 4000)
    assert result.summary["temperatures"] > 1
    assert_mean(result, lambda x: x[:, 0] > 0, 0.8, error=0.01)
    assert_log_z(result, 0)


def test_many_well(draw):
    result = draw(target := ManyWell(dim=6), 4000)
    assert_mean(result, lambda x: x[:, ::2] > 0, 0.8443, error=0.01)
    assert_log_z(result, target.log_z)


def test_without_tempering_the_run_says_first_that_it_has_not_converged(draw):
    with pytest.warns(ConvergenceWarning, match="R-hat is"):
        result = draw(GaussianMixture(), 100, temperatures=1)
    assert (result.path / "summary.json").read_text().split()[1:3] == ['"converged":', "false,"]
    assert result.report().startswith("WARNING")


def test_a_mode_that_is_found_after_warm_up_restarts_it_with_tempering(draw, monkeypatch):
    from headrace.learners.warmup import Warmup

    finish = Warmup.finish

    def with_a_discovery(warmup, **verdict):
        finish(warmup, **verdict)
        if warmup.rungs == 1:
            warmup.chains.z[0] = (30 - warmup.tuning.shift) / warmup.tuning.scale

    monkeypatch.setattr(Warmup, "finish", with_a_discovery)
    result = draw(GaussianMixture(means=[[0], [30]]), 5000, init=[0])
    assert result.summary["steps"] == result.draws.shape[1] == 5000
    assert result.summary["samples"] == 5000 * result.summary["chains"]
    assert_mean(result, lambda x: x > 15, 0.5)


@pytest.mark.parametrize(("kernel", "steps"), [(None, 3000), ("gibbs", 2500), ("gwg", 12000)])
def test_critical_ising(draw, kernel, steps):
    result = draw(ising := Ising(side=4), steps, kernel=kernel, temperatures=4, chains=16)
    assert set(np.unique(result.draws)) == {0, 1}
    assert_mean(result, ising.energy, -1.56562, error=0.01)
    assert_log_z(result, ising.log_z)


def test_a_numpy_black_box(draw):
    result = draw(lambda x: -np.sum(np.abs(x - 3), axis=1), 4000, dim=2, kernel="rwmh")
    assert_mean(result, None, 3)
    assert_log_z(result, 2 * math.log(2))


@unconverged
def test_a_named_target_that_branches_is_called_row_by_row(draw, capsys):
    result = draw(
        lambda p: -p["a"] if p["a"] > 1 else -1 + 0 * p["a"],
        40,
        {"quiet": False},
        params={"a": "interval(0, 3)"},
        log_z=False,
    )
    assert "vmap cannot batch test_mcmc.py, line" in capsys.readouterr().err
    assert_mean(result, lambda p: p["a"] < 1, 1 / (2 - math.exp(-2)))


def test_unadjusted_langevin_keeps_the_step_that_it_is_given(draw):
    result = draw(normal, 800, dim=2, kernel="ula", step_size=0.5)
    assert_mean(result, torch.square, 4 / 3)
    assert "log_z" not in result.summary


@unconverged
def test_a_learned_langevin_step_has_a_small_bias_and_survives_tempering(draw):
    assert 1 < draw(normal, 500, dim=2, kernel="ula").draws.std() < 1.1
    tempered = draw(GaussianMixture(), 500, {"out": "other"}, kernel="ula")
    assert tempered.summary["temperatures"] > 1
    assert abs(tempered.draws).max() < 15


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        (GaussianMixture(), {"chains": 1, "temperatures": 1}, "had not come to agree"),
        (Ising(side=4, beta=5), {"init": [1] * 16, "temperatures": 1}, "never moved"),
        (
            lambda p: D.Beta(0.1, 0.1).log_prob(p["a"]),
            {"params": {"a": "unit_interval"}},
            "of a bound",
        ),
    ],
    ids=["one chain", "frozen", "bound"],
)
def test_wrong_draws_that_r_hat_cannot_see_are_doubted(draw, target, settings, message):
    with pytest.warns(ConvergenceWarning, match=message):
        draw(target, 1000, log_z=False, **settings)


def test_a_small_cap_means_fewer_chains_and_not_an_error(draw):
    result = draw(normal, 2000, dim=10, max_mb=0.3, log_z=False)
    assert 0.1e6 < result.draws.nbytes <= 0.3e6


def test_a_parameter_with_a_large_bound(draw):
    result = draw(lambda p: 1.7e9 - p["t"], params={"t": "greater_than(1.7e9)"})
    assert_mean(result, lambda p: p["t"] - 1.7e9, 1)


def test_a_resume_with_a_huge_budget_that_is_stopped_keeps_the_draws(draw, monkeypatch):
    first = draw(normal, 300, dim=2, log_z=False)
    monkeypatch.setattr(Loop, "_log", lambda *args: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        resume(first.path, MCMC(target=normal, dim=2, compile=False), steps=10**9, quiet=True)
    assert np.array_equal(load(first.path).draws[:, :300], first.draws)


class Offset(torch.nn.Module):
    def __init__(self, offset):
        super().__init__()
        self.layer, self.offset = torch.nn.Linear(2, 2, bias=False), offset
        torch.nn.init.eye_(self.layer.weight)

    def forward(self, x):
        return normal(self.layer(x)) - self.offset


@pytest.mark.parametrize(("offset", "dtype"), [(0, "float32"), (1e9, "float64")])
def test_a_float32_module_is_widened_if_its_log_density_is_large(draw, offset, dtype):
    result = draw(module := Offset(offset), 400, dim=2)
    assert (result.draws.dtype, module.layer.weight.dtype) == (dtype, torch.float32)
    assert module.layer.weight.grad is None
    assert_mean(result, module, -1 - offset)
    assert_mean(result, torch.square, 1)
    assert_log_z(result, math.log(2 * math.pi) - offset)


def test_forcing_too_low_a_precision_is_not_silent(draw):
    with pytest.warns(ConvergenceWarning, match="in float32, log p is off by"):
        draw(Offset(1e7), 50, dim=2, dtype=torch.float32, temperatures=1, log_z=False)


def test_nan_proposals_are_counted_even_where_a_distribution_would_raise(draw):
    result = draw(lambda x: D.Gamma(4.0, 1.0).log_prob(x[:, 0]), 1000, dim=1, temperatures=1)
    assert result.summary["nan_proposals"] > 0
    assert result.draws.min() > 0
    assert_mean(result, None, 4)
    assert D.Distribution._validate_args


@unconverged
def test_a_failed_factorisation_loses_only_its_own_row(draw):
    def log_density(x):
        matrix = torch.eye(2) + x[:, :, None] * (1 - torch.eye(2))
        return 20 * torch.linalg.cholesky(matrix)[:, 1, 1].log()

    result = draw(log_density, 40, dim=1, init=[0], temperatures=1, log_z=False)
    assert result.summary["nan_proposals"] > 0
    assert_mean(result, torch.square, 1 / 23)


def by_batch_norm(x):
    return normal(x - x.mean(dim=0))


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        (lambda x: -(x**2).sum(), {}, r"returned the shape \(\)"),
        (lambda x: -(x**2), {}, r"returned the shape \(7, 3\)"),
        (lambda x: normal(x)[:, None], {}, "squeeze"),
        (lambda x: -(x[0] ** 2), {}, r"returned the shape \(3,\)"),
        (lambda x: None, {}, "returned None"),
        (lambda x: x.sum(dim=1) * math.nan, {}, "No finite starting point.*nan"),
        (lambda x: x.sum(dim=1) - math.inf, {}, "No finite starting point.*-inf"),
        (by_batch_norm, {}, "mixes rows"),
        (by_batch_norm, {"init": [0, 0, 0]}, "mixes rows"),
        (lambda x: normal(x) + torch.rand(len(x)), {}, "different values for the same point"),
        (lambda x: normal(x.detach()), {}, "gradient.*detach.*rwmh"),
        (lambda x: -np.sum(np.asarray(x) ** 2, axis=1), {}, "gradient.*rwmh"),
        (lambda x: x @ torch.ones(4), {}, r"(?s)target raised.*test_mcmc.py"),
        (
            lambda x: D.Exponential(1.0).log_prob(x).sum(dim=1),
            {},
            "give each parameter its constraint",
        ),
        (
            lambda p: D.Exponential(1.0).log_prob(p["t"]) - p["t"] ** 2,
            {"dim": None, "params": {"t": ()}},
            "its constraint",
        ),
        (
            lambda p: D.Bernoulli(logits=p["a"]).log_prob(torch.tensor(2.0)) - p["a"] ** 2,
            {"dim": None, "params": {"a": ()}},
            "Check the data",
        ),
        (
            lambda p: (torch.ones(2).double() @ p["a"]) * p["typo"],
            {"dim": None, "params": {"a": 2}},
            "KeyError: 'typo'",
        ),
        (lambda x: -normal(x), {}, "improper"),
        (lambda x: normal(x[:, 1:]) + 0 * x[:, 0], {}, "improper"),
        (normal, {"init": [0, 0]}, r"init must have the shape \(3,\)"),
        (lambda x: x.log().sum(dim=1), {"init": [1, 1, -1]}, "point 1 of init is nan"),
        (normal, {"init": [[0, 0, 0], [0, math.nan, 0]]}, "NaN in point 2"),
        (lambda x: (x.sum(dim=1) == 2).log(), {"binary": True}, "chains cannot move"),
        (normal, {"kernel": "nuts"}, "no kernel 'nuts'"),
        (normal, {"kernel": "gibbs"}, "binary=True"),
        (normal, {"kernel": "block_gibbs", "binary": True}, "needs a target with `blocks`"),
        (normal, {"kernel": "mala", "leapfrogs": 3}, "no use for leapfrogs"),
        (normal, {"chains": 10**6}, "more than max_mb"),
        (normal, {"dim": None}, "either dim"),
        (ManyWell(), {}, "the target's is 32"),
        (lambda p: p["a"], {"dim": None, "params": {"a": 2}}, "must return one number"),
        (lambda p: p["b"], {"dim": None, "params": {"a": ()}}, "KeyError: 'b'"),
        (
            lambda p: -p["a"],
            {"dim": None, "params": {"a": "positive"}, "init": {"a": -1}},
            "constraints",
        ),
    ],
)
def test_bad_input_is_named(draw, target, settings, message):
    with pytest.raises(HeadraceError, match=message):
        draw(target, **{"dim": 3} | settings)


def test_false_blocks_are_refused(draw):
    class Careless(Ising):
        @property
        def blocks(self):
            return torch.arange(self.dim) % 2

    with pytest.raises(InputError, match="depend on one another"):
        draw(Careless(side=4))


def test_with_no_budget_a_run_stops_once_it_has_converged(train):
    summary = train(MCMC(target=normal, dim=3, compile=False)).summary
    assert summary["converged"]
    assert summary["ess_min"] > 9000
    assert summary["train_seconds"] < 300


@unconverged
def test_a_seed_repeats_and_chains_differ(draw):
    first, again, other = (
        draw(
            normal, 50, {"out": f"run{i}", "seed": seed}, dim=2, init=[0, 0], chains=5, log_z=False
        ).draws
        for i, seed in enumerate([1, 1, 2])
    )
    assert first.shape == (5, 50, 2)
    assert np.array_equal(first, again)
    assert len(np.unique(np.concatenate([first, other])[:, -1, 0])) == 10


@unconverged
def test_resuming_extends_the_chains_and_thins_them_evenly(draw):
    workflow = MCMC(target=normal, dim=1, chains=4, compile=False, max_mb=32e-4, log_z=False)
    first = draw(**dict(workflow), steps=60)
    longer = resume(first.path, workflow, steps=90, quiet=True)
    assert np.array_equal(longer.draws[:, :60], first.draws)
    assert longer.summary["warmup_steps"] == first.summary["warmup_steps"]
    thinned = resume(first.path, workflow, steps=400, quiet=True)
    assert (thinned.summary["thin"], thinned.draws.shape) == (4, (4, 100, 1))
    assert np.array_equal(thinned.draws[:, :22], longer.draws[:, 3::4])
    np.testing.assert_allclose(thinned.log_density, -(thinned.draws[..., 0] ** 2) / 2, atol=1e-5)
    assert np.array_equal(load(first.path).draws, thinned.draws)


def test_a_hurried_run_that_failed_warms_up_again_when_resumed(train):
    workflow = MCMC(target=GaussianMixture(), compile=False, log_z=False)
    with pytest.warns(ConvergenceWarning):
        path = train(workflow, seconds=0.15).path
    result = resume(path, steps=4000, quiet=True)
    assert_mean(result, lambda x: x[:, 1] > 3, 1 / 3)


@unconverged
def test_a_resume_on_other_data_or_settings_is_refused(draw):
    def shifted(by):
        return lambda x: normal(x - by)

    path = draw(shifted(0), 10, dim=2, log_z=False).path
    with pytest.raises(InputError, match="target or its data has changed"):
        resume(path, MCMC(target=shifted(0.1), dim=2), steps=20)
    with pytest.raises(InputError, match="kernel was None and is 'mala'"):
        resume(path, MCMC(target=shifted(0), dim=2, kernel="mala"), steps=20)
    with pytest.raises(InputError, match="not trusted to import"):
        resume(path, steps=20)
    assert load(path).summary["steps"] == 10


def test_arviz_opens_the_export_and_agrees(draw):
    result = draw(lambda p: -(p["a"] ** 2).sum() - p["s"], params={"a": (2, 2), "s": "positive"})
    result.export("draws.nc")
    for data in (arviz.from_netcdf("draws.nc"), result.to_arviz()):
        table = arviz.summary(data, round_to="none")
        assert list(table.index) == result.names
        for theirs, ours in {"ess_bulk": "ess_bulk", "r_hat": "rhat", "mcse_mean": "mcse"}.items():
            figures = [one[ours] for one in result.summary["parameters"].values()]
            np.testing.assert_allclose(table[theirs], figures, rtol=1e-3)


@unconverged
def test_tensorboard_and_the_folder_show_the_chains(draw):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    result = draw(normal, 50, params=None, dim=2)
    tags = EventAccumulator(str(result.path / "events")).Reload().Tags()
    assert {"quality/acceptance", "quality/divergences", "throughput/samples_per_second"} <= {
        *tags["scalars"]
    }
    assert {*tags["images"]} == {"quality/trace", "quality/pairs"}
    assert {path.name for path in result.path.glob("*.png")} == {"trace.png", "pairs.png"}


@pytest.mark.usefixtures("cluster")
def test_on_ray_actors_have_their_own_streams_and_a_resume_may_change_their_number(draw):
    settings = {"dim": 2, "init": [0, 0], "chains": 7, "kernel": "rwmh", "compile": False}
    first = draw(normal, 3000, {"actors": 3}, **settings)
    moved = (np.diff(first.draws[:, :, 0]) != 0) * np.sign(np.diff(first.draws[:, :, 0]))
    assert np.abs(np.corrcoef(moved) - np.eye(7)).max() < 4.5 / math.sqrt(3000)
    result = resume(first.path, MCMC(target=normal, **settings), steps=6000, actors=2, quiet=True)
    assert np.array_equal(result.draws[:, :3000], first.draws)
    assert_mean(result, torch.square, 1)
    assert_log_z(result, math.log(2 * math.pi))


def test_a_compiled_run(draw, compiles):
    result = draw(normal, dim=3, compile=True, kernel="mala", dtype="float32", steps=1000)
    assert result.summary["compiled"]
    assert_mean(result, torch.square, 1)


def test_without_a_compiler_the_same_run_is_eager(draw, monkeypatch):
    from torch import _inductor

    def no_compiler(*args):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(_inductor, "compile", no_compiler)
    result = draw(normal, dim=3, compile=True)
    assert not result.summary["compiled"]
    assert "C++ compiler" in result.summary["compile_error"]
    assert_mean(result, torch.square, 1)
