"""`Likelihood` and `ContrastiveDivergence`, from the data to the result."""

import math
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import zuko
from PIL import Image
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from headrace.actors.walker import Walker
from headrace.envs import ConvergenceWarning, HeadraceError, InputError
from headrace.workflows import ContrastiveDivergence, Likelihood, load, resume
from headrace.workflows.density import pictures

SMALL = {"hidden": (16,), "batch_size": 64}
BITS = np.array(list(product([0, 1], repeat=6)))
BITS_LOG_P = torch.tensor(1.2 * (BITS[:, 1:] == BITS[:, :-1]).sum(axis=1) - 0.5 * BITS[:, 0])
BITS_LOG_P = BITS_LOG_P.log_softmax(dim=0).numpy()


@pytest.fixture(autouse=True)
def no_pictures(request, monkeypatch):
    """They take longer than most of these runs."""
    if "picture" not in request.node.name:
        monkeypatch.setattr(pictures, "final", lambda *args: {})


def banana(n, seed=0):
    """A table in awkward units, and its log-density."""
    a, b = np.random.default_rng(seed).normal(size=(2, n))
    table = pd.DataFrame({"mass": 1e6 + 300 * a, "width": 1e-3 * (a**2 + 0.5 * b)})
    return table, stats.norm.logpdf(a) + stats.norm.logpdf(b) - math.log(300 * 0.5e-3)


def bits(n):
    return BITS[np.random.default_rng(0).choice(len(BITS), n, p=np.exp(BITS_LOG_P))]


def blobs(n):
    """8×8 images of one brightness each, with noise."""
    rng = np.random.default_rng(0)
    return (rng.integers(50, 200, (n, 1, 1)) + rng.integers(8, size=(n, 8, 8))).astype(np.uint8)


def image_tags(result):
    return EventAccumulator(str(result.path / "events")).Reload().Tags()["images"]


def test_a_flow_learns_a_table_in_its_own_units_and_draws_its_pictures(train):
    test, truth = banana(2000, seed=1)
    result = train(Likelihood(data=banana(4000)[0], test=test, couplings=4, hidden=32), steps=400)
    summary, log_p = result.summary, result.log_prob(test[["width", "mass"]])
    assert -0.02 < (truth - log_p).mean() < 0.05
    assert summary["test_log_likelihood"] == pytest.approx(log_p.mean(), abs=1e-3)
    assert summary["test_log_likelihood_se"] == pytest.approx(log_p.std() / 2000**0.5, rel=0.01)
    gaussian = stats.multivariate_normal([0, 1], [1, 2.25]).entropy() + math.log(300e-3)
    assert summary["baseline_log_likelihood"] == pytest.approx(-gaussian, abs=0.15)

    samples = result.sample(4000, seed=0)
    assert samples.equals(load("run").sample(4000, seed=0))
    assert all(stats.ks_2samp(samples[name], test[name]).statistic < 0.06 for name in test)
    assert result.encode(test).std(axis=0) == pytest.approx(1, abs=0.1)
    assert (result.decode(result.encode(test)) - test).abs().max().tolist() == pytest.approx(
        (0 * test.std()).tolist(), abs=0.05
    )
    nudge = np.array([3.0, 0])
    slope = result.log_ratio(test[:50] + nudge, test[:50] - nudge) / 6
    assert result.score(test[:50])[:, 0] == pytest.approx(slope, abs=2e-4)
    assert {"pictures/density", "quality/density", "quality/samples"} <= set(image_tags(result))


class Wide(torch.nn.Module):
    """Far heavier tails than any data here."""

    def __init__(self, dim):
        super().__init__()
        self.centre = torch.nn.Parameter(torch.zeros(dim))

    def forward(self):
        return torch.distributions.Independent(torch.distributions.Cauchy(self.centre, 3), 1)


def test_a_poor_model_says_so_and_gives_no_absurd_samples(train):
    rows = np.random.default_rng(0).normal(size=(1000, 2))
    with pytest.warns(ConvergenceWarning, match="worse than the Gaussian baseline"):
        result = train(Likelihood(data=rows, model=Wide), steps=300)
    assert 8 < np.abs(result.sample(5000, 0)).max() < 3 * np.abs(rows).max()


def test_one_column_gets_both_its_modes(train):
    rng = np.random.default_rng(0)
    rows = rng.choice([-3, 3], 3000) + rng.normal(size=3000)
    summary = train(Likelihood(data=rows), steps=400).summary
    best = -stats.norm.entropy() - math.log(2)
    assert summary["test_log_likelihood"] > best - 0.05 - 3 * summary["test_log_likelihood_se"]


def test_samples_keep_to_each_columns_levels_and_sign_and_leave_ids_out(train):
    rng, n = np.random.default_rng(0), 400
    columns = {"Sample ID": 1000 + np.arange(n), "yes": rng.random(n) < 0.5}
    table = pd.DataFrame(columns | {"dose": rng.exponential(size=n), "change": rng.normal(size=n)})
    samples = train(Likelihood(data=table, **SMALL), steps=5).sample(3000, 0)
    assert list(samples) == ["yes", "dose", "change"]
    assert (set(samples["yes"]), samples["dose"].min()) == ({0, 1}, 0)
    assert samples["change"].min() < -2


def test_integers_cannot_raise_the_likelihood_above_their_probability(train):
    rows = np.random.default_rng(0).integers(3, size=(2000, 2))
    result = train(Likelihood(data=rows, couplings=4, **SMALL), steps=300)
    assert -0.35 < result.summary["test_log_likelihood"] + 2 * math.log(3) < 0.05
    assert result.sample(5).dtype.kind == "i"


@pytest.mark.parametrize(
    "workflow",
    [
        Likelihood(data=bits(5000), **SMALL),
        ContrastiveDivergence(data=bits(5000)),
        ContrastiveDivergence(data=bits(5000), persistent=False, k=10),
        ContrastiveDivergence(data=bits(5000), model="mlp", k=3, lr=0.01, hidden=32),
    ],
    ids=["made", "persistent", "cd-10", "mlp"],
)
def test_binary_models_learn_the_exact_distribution(train, workflow):
    result, n = train(workflow, steps=900), 4000
    p = np.exp(result.log_prob(BITS))
    assert p.sum() == pytest.approx(1, abs=1e-5)
    assert np.abs(p - np.exp(BITS_LOG_P)).sum() / 2 < 0.07  # the data's own histogram has 0.04
    seen = np.bincount(result.sample(n, seed=0) @ 2 ** np.arange(6)[::-1], minlength=64) / n
    assert (np.abs(seen - p) < 4.5 * np.sqrt((p + 1 / n) / n)).all()
    assert result.summary["baseline"] == "independent"


def test_an_energy_is_normalised_by_annealing(train):
    rng = np.random.default_rng(0)
    rows = rng.choice([-2, 2], (4000, 1), p=[0.25, 0.75]) + 0.6 * rng.normal(size=(4000, 2))
    result = train(ContrastiveDivergence(data=10 * rows, hidden=(32, 32), k=3, lr=0.01), steps=400)
    mesh = np.stack(np.meshgrid(*[np.arange(-100, 100, 1.0) + 0.5] * 2), axis=-1).reshape(-1, 2)
    mass, summary = np.exp(result.log_prob(mesh)), result.summary
    assert math.log(mass.sum()) == pytest.approx(0, abs=4 * summary["log_z_se"])
    assert mass[mesh.sum(axis=1) > 0].sum() / mass.sum() == pytest.approx(0.75, abs=0.04)
    assert (result.sample(2000, 0).sum(axis=1) > 0).mean() == pytest.approx(0.75, abs=0.06)
    assert -0.1 < summary["log_z_reverse"] - summary["log_z"] < 0.3
    assert summary["test_log_likelihood"] > summary["baseline_log_likelihood"] + 0.3


def test_images_come_back_as_images_with_a_picture_of_each_scale(train):
    Path("images").mkdir()
    for i, image in enumerate(images := blobs(100)):
        Image.fromarray(image).save(f"images/{i:03}.png")
    result = train(Likelihood(data="images", hidden=(4,), lr=0.01), steps=40)
    summary = result.summary
    assert 3 < summary["bits_per_dim"] < 7  # the noise alone takes 3
    assert summary["bits_per_dim"] * 64 * math.log(2) == pytest.approx(
        -summary["test_log_likelihood"]
    )
    assert (result.decode(result.encode(images)) == images).all()
    assert (result.sample(3).shape, result.sample(0).dtype) == ((3, 8, 8), np.uint8)
    assert {"pictures/samples", "quality/samples", "quality/scales"} <= set(image_tags(result))


def test_images_get_a_convolutional_energy(train):
    result = train(ContrastiveDivergence(data=blobs(200), hidden=(4,), k=2), steps=20)
    assert (result.summary["model"], result.sample(2, steps=3).shape) == ("conv", (2, 8, 8))
    assert np.isfinite(result.log_prob(blobs(3))).all()


def test_a_zuko_spline_flow_plugs_in_and_opens_with_its_workflow(train):
    (table, _), (test, truth) = banana(2000), banana(500, seed=1)
    workflow = Likelihood(data=table, model=lambda dim: zuko.flows.NSF(dim, transforms=1), lr=0.01)
    result = train(workflow, steps=150)
    assert (truth - result.log_prob(test)).mean() < 0.15
    with pytest.raises(InputError, match="uses your own code"):
        load("run")
    assert load("run", workflow).sample(5, seed=1).equals(result.sample(5, seed=1))


class Bowl(torch.nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.centre = torch.nn.Parameter(torch.zeros(dim))

    def forward(self, x):
        return -(x - self.centre).square().sum(dim=1) / 2


def test_a_users_energy_learns_its_parameters_in_the_datas_units(train):
    rows, bowl = np.random.default_rng(0).normal([1, -2], size=(3000, 2)), Bowl(2)
    result = train(
        ContrastiveDivergence(data=rows, model=bowl, scale=False, lr=0.05, k=3), steps=200
    )
    assert result.model.network.centre.tolist() == pytest.approx([1, -2], abs=0.08)
    assert result.summary["log_z"] == pytest.approx(math.log(2 * math.pi), abs=0.1)
    assert bowl.centre.tolist() == [0, 0]


def test_too_large_a_step_is_rolled_back(train):
    workflow = ContrastiveDivergence(data=banana(3000)[0], lr=0.5, k=3, hidden=(32, 32))
    summary = train(workflow, steps=700).summary
    assert summary["rollbacks"][0].startswith("At update")
    assert summary["test_log_likelihood"] > summary["baseline_log_likelihood"]


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_run_that_diverges_just_before_its_end_keeps_nothing_of_that(train, early_stopping):
    table = banana(1000)[0]
    workflow = ContrastiveDivergence(data=table, lr=30.0, early_stopping=early_stopping, **SMALL)
    result = train(workflow, steps=40)
    assert (result.summary["kept_step"], len(result.summary["rollbacks"])) == (0, 1)
    assert result.sample(500, 0)["mass"].std() == pytest.approx(300, rel=0.2)


def test_every_copy_of_a_users_module_has_the_same_random_constants(train):
    class Shifted(Bowl):
        def __init__(self, dim):
            super().__init__(dim)
            self.offset = 2 * torch.randn(dim)

        def forward(self):
            normal = torch.distributions.Normal(self.centre + self.offset, 1)
            return torch.distributions.Independent(normal, 1)

    summary = train(
        Likelihood(data=banana(2000)[0], model=Shifted, lr=0.1), steps=150, seed=5
    ).summary
    assert summary["test_log_likelihood"] == pytest.approx(
        summary["validation_log_likelihood"], abs=0.4
    )


def test_each_resume_begins_with_other_rows(train):
    seen = []

    class Noting(Wide):
        def log_prob(self, x):
            seen.extend(x[:1, 0].tolist() if self.training else [])
            return self().log_prob(x)

        def sample(self, n):
            return self().sample([n])

    train(workflow := Likelihood(data=banana(500)[0], model=Noting), steps=1)
    for steps in (2, 3):
        resume("run", workflow, steps=steps, quiet=True)
    assert len(set(seen)) == 3


def test_a_resume_takes_a_new_weight_decay(train):
    train(Likelihood(data=bits(500), weight_decay=0, **SMALL), steps=50)
    workflow = Likelihood(data=bits(500), weight_decay=50, lr=0.01, early_stopping=False, **SMALL)
    made = resume("run", workflow, steps=100, quiet=True).model.network
    assert made.layers[0].weight.abs().max() < 0.03


@pytest.mark.parametrize(
    ("spoil", "cause"), [(lambda f: -f, "lost track"), (lambda f: f * torch.nan, "not finite")]
)
def test_a_run_that_keeps_diverging_stops_with_the_cause(train, spoil, cause):
    class Spoilt(Bowl):
        def forward(self, x):
            return spoil(super().forward(x))

    workflow = ContrastiveDivergence(data=banana(2000)[0], model=Spoilt, k=2, batch_size=256)
    with pytest.raises(HeadraceError, match=f"diverged \\d+ times.*{cause}"):
        train(workflow, steps=5000)


def test_early_stopping_keeps_the_best_weights_and_can_be_turned_off(train):
    rows = np.random.default_rng(0).normal(size=(60, 6))
    settings = {"data": rows[:40], "validation": rows[40:], "test": 0, "couplings": 2, **SMALL}
    stopped = train(Likelihood(**settings), steps=450)
    summary = stopped.summary
    assert summary["stopped_early"]
    assert summary["kept_step"] + 300 <= summary["steps"] < 450
    assert "test_log_likelihood" not in summary
    assert stopped.log_prob(rows[40:]).mean() == pytest.approx(summary["validation_log_likelihood"])
    assert resume("run", Likelihood(**settings), quiet=True).summary == summary
    overfit = train(Likelihood(**settings, early_stopping=False), steps=450, out="again").summary
    assert (overfit["kept_step"], overfit["stopped_early"]) == (450, False)
    assert overfit["validation_log_likelihood"] < summary["validation_log_likelihood"] - 1


@pytest.mark.parametrize("kind", [Likelihood, ContrastiveDivergence])
def test_a_seed_repeats_and_a_resume_needs_the_same_data_and_model(train, kind):
    table = banana(300)[0]
    table.to_csv("rows.csv", index=False)
    first, second = (train(kind(data="rows.csv", **SMALL), steps=12, out=out) for out in "ab")
    assert first.log_prob(table).tolist() == second.log_prob(table).tolist()
    assert resume("a", steps=30, quiet=True).summary["samples"] == 30 * 64
    with pytest.raises(InputError, match=r"hidden was \[16\]"):
        resume("a", kind(data="rows.csv"), steps=40)
    table[1:].to_csv("rows.csv", index=False)
    with pytest.raises(InputError, match="data, or its split, differs"):
        resume("a", steps=40)
    Path("rows.csv").unlink()
    assert list(load("a").sample(2)) == ["mass", "width"]


def test_an_array_is_not_kept_so_a_resume_asks_for_it(train):
    train(workflow := Likelihood(data=bits(100), **SMALL), steps=2)
    with pytest.raises(InputError, match="Pass the workflow again"):
        resume("run", steps=4)
    assert resume("run", workflow, steps=4, quiet=True).summary["steps"] == 4


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (Likelihood, {"model": "made"}, "row 1.*only 0 and 1"),
        (Likelihood, {"model": "realnpv"}, "Did you mean 'realnvp'"),
        (Likelihood, {"model": "rbm"}, "workflow contrastive"),
        (Likelihood, {"model": Bowl}, r"(?s)log_prob\(x\) raised"),
        (
            ContrastiveDivergence,
            {"model": lambda d: torch.nn.Linear(d, 1)},
            r"\(3,\), not \(3, 1\)",
        ),
        (ContrastiveDivergence, {"model": "conv"}, "needs images"),
        (ContrastiveDivergence, {"kernel": "gwg"}, "does not suit"),
    ],
)
def test_mistakes_are_explained_before_a_folder_is_made(train, kind, settings, message):
    with pytest.raises(InputError, match=message):
        train(kind(data=banana(50)[0], **settings), steps=1)
    assert not Path("run").exists()


def test_a_resume_goes_on_with_the_saved_chains(train, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(1000, 3))
    workflow, walked, walk = ContrastiveDivergence(data=rows, hidden=8, k=1), [], Walker.walk

    def watched(walker, x, *args, tune=False):
        walked.append((x.clone(), walker.step_size, end := walk(walker, x, *args, tune=tune)))
        if not tune:
            walked.pop()
        return end

    monkeypatch.setattr(Walker, "walk", watched)
    train(workflow, steps=30)
    before = len(walked)
    resume("run", workflow, steps=31, quiet=True)
    start, step_size, _ = walked[before]
    assert torch.equal(start, walked[before - 1][2])
    assert step_size != walked[0][1]
