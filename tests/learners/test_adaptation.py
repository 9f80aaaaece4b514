import math

import numpy as np
import pytest
from arviz_stats.base import array_stats

from headrace.learners import ladder, metric
from headrace.learners.agreement import disagreement
from headrace.learners.bridge import bridge_estimate
from headrace.learners.draws import Draws
from headrace.workflows.mcmc.diagnostics import diagnose
from headrace.workflows.mcmc.verdict import doubts


@pytest.mark.parametrize("seed", range(5))
def test_a_gaussians_covariance_is_found_from_draws_of_another(seed):
    rng = np.random.default_rng(seed)
    root = np.linalg.qr(rng.normal(size=(4, 4)))[0] * np.geomspace(0.01, 1, 4)[:, None]
    covariance, x = root.T @ root, 7 + 3 * rng.standard_t(3, size=(8, 16, 4))
    found = metric.whitening(*metric.deviations(x, -x @ np.linalg.inv(covariance)), dense=True)
    np.testing.assert_allclose(found.T @ found, covariance, atol=1e-6)


@pytest.mark.parametrize("d", [2, 20, 100])
def test_only_real_correlation_asks_for_a_dense_matrix(d):
    x = np.random.default_rng(0).normal(size=(4096, d)) * np.geomspace(1, 1000, d)
    assert not metric.is_correlated(x)
    x[:, 0] += 5 * x[:, -1] / 1000
    assert metric.is_correlated(x)


def test_the_longest_axis_is_not_inflated_by_many_dimensions():
    z = np.random.default_rng(0).normal(size=(512, 1000))
    assert metric.longest_axis(z) < 1.15
    assert metric.longest_axis(z + z[:, :1]) > 25


def test_respacing_evens_out_a_known_barrier():
    def barrier(beta):
        return -np.log(beta + 1e-3)

    beta = ladder.first_ladder(12, 0.3)
    for _ in range(5):
        beta, _ = ladder.respace(beta, np.diff(barrier(beta)), 12)
    assert (beta[0], beta[-1]) == (1, 0)
    np.testing.assert_allclose(np.diff(barrier(beta)), np.log(1001) / 11, rtol=0.05)


def test_disagreement_sees_a_lone_chain_and_an_oblique_split():
    draws = np.random.default_rng(0).normal(size=(200, 32, 400))
    figure, apart = disagreement(draws)
    assert figure < 1
    assert not apart.any()
    assert disagreement(draws + 0.5 * (np.arange(200) % 2)[:, None, None])[0] > 1
    draws[17, :, 3] += 12
    assert np.flatnonzero(disagreement(draws)[1]).tolist() == [17]


@pytest.mark.parametrize("seed", range(20))
def test_draws_stay_evenly_spaced_and_under_the_cap(seed):
    rng = np.random.default_rng(seed)
    cap, done = 16 * int(rng.integers(8, 50)), 0
    draws = Draws(np.empty((0, 1, 2)), cap)
    for steps in rng.integers(1, 90, size=30):
        draws.make_room(done + steps)
        new = np.arange(done + 1.0, (done := done + steps) + 1)
        draws.add([new[new % draws.thin == 0, None, None]] * 2)
        if rng.random() < 0.2:
            draws = Draws(draws.kept, cap, draws.thin)
    assert draws.kept[:, 0, 1].tolist() == list(range(draws.thin, done + 1, draws.thin))
    assert cap / 2 - 16 <= draws.kept.nbytes <= cap


@pytest.mark.parametrize("spread", [0.3, 3.0])
def test_the_bridge_estimates_error_bar_is_calibrated(spread):
    """Gaussian log weights have the means log Z ∓ spread²/2 (Crooks 1999)."""
    rng, shift = np.random.default_rng(0), spread**2 / 2
    runs = [
        bridge_estimate(rng.normal(40 - shift, spread, 400), rng.normal(40 + shift, spread, 400))
        for _ in range(200)
    ]
    scores = np.array([(log_z - 40) / error for log_z, error in runs])
    assert abs(scores.mean()) < 4 / math.sqrt(200)
    assert scores.std() == pytest.approx(1, abs=4 / math.sqrt(400))


def test_without_overlap_the_error_bar_spans_both_directions():
    log_z, error = bridge_estimate(np.full(100, -30.0), np.full(100, 50.0))
    assert (log_z, error) == pytest.approx((10, 40))


@pytest.mark.parametrize("length", [200, 201])
def test_diagnostics_are_arvizs(length):
    rng = np.random.default_rng(0)
    draws = rng.standard_t(3, size=(6, length, 2)).cumsum(axis=1).round(1)  # with ties
    table, x = diagnose(draws, [], binary=False), draws[:, :, 0]
    assert table["rhat"][0] == pytest.approx(array_stats.rhat(x), rel=1e-3)
    assert table["ess_bulk"][0] == pytest.approx(array_stats.ess(x))
    assert table["ess_tail"][0] == pytest.approx(
        array_stats.ess(x, method="tail", prob=(0.05, 0.95)), rel=0.02
    )
    assert table["mcse"][0] == pytest.approx(array_stats.mcse(x), rel=0.01)


@pytest.mark.parametrize("where", [0.0, np.arange(4.0)[:, None]], ids=["together", "apart"])
def test_stuck_chains_are_not_trusted(where):
    draws = np.random.default_rng(0).normal(size=(4, 2000, 3))
    assert not doubts(diagnose(draws, [], False), "abc", connected=True)
    draws[:, :, 1] = where
    assert "for b" in doubts(diagnose(draws, [], False), "abc", connected=True)[0]
