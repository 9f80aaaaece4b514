"""The optimisers, the gradient and the early stopping of models that fit data."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from headrace.learners.adam import MAX_NORM, FlatAdamW
from headrace.learners.backprop import Backprop
from headrace.learners.centred import CentredSGD
from headrace.learners.contrastive import contrastive_divergence
from headrace.learners.likelihood import negative_log_likelihood
from headrace.learners.watch import Watch
from headrace.models.energies import RBM, conv_energy, mlp_energy
from headrace.models.made import MADE
from headrace.models.realnvp import multiscale, realnvp


def test_flat_adamw_is_adamw_with_clipping():
    torch.manual_seed(0)
    plain = deepcopy(flat := torch.nn.Linear(3, 2))
    groups = [{"params": [plain.weight], "weight_decay": 0.5}, {"params": [plain.bias]}]
    optimizers = FlatAdamW(flat, 0.1, 0.5), torch.optim.AdamW(groups, 0.1, (0.9, 0.99), 1e-8, 0)
    for size in (0.1, 30, 1):
        x = size * torch.randn(4, 3)
        for model in (flat, plain):
            model.zero_grad()
            model(x).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), MAX_NORM)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(flat.state_dict(), plain.state_dict())


def test_centred_steps_do_not_depend_on_which_value_is_called_1():
    """That is what centring is for, and plain gradient descent lacks."""
    torch.manual_seed(0)
    rbm, batch = RBM(5, 3).double(), (torch.rand(40, 5) < 0.2).double()
    flipped = deepcopy(rbm)
    flipped.hidden_bias.data += rbm.weight.sum(dim=0)
    flipped.weight.data *= -1
    flipped.visible_bias.data *= -1
    before, ends = rbm(batch).detach(), []
    for model, x in ((rbm, batch), (flipped, 1 - batch)):
        contrastive_divergence(model, x).backward()
        CentredSGD(model, x[:20], lr=1.0, weight_decay=0.0).step()
        ends.append(model(x) - model(x[:1]))
    torch.testing.assert_close(*ends)
    assert not torch.allclose(ends[0], before - before[0], atol=0.01)


def test_a_compiled_gradient_follows_new_weights(compiles):
    torch.manual_seed(0)
    flow, batch = realnvp(3, 2, [8]), torch.randn(16, 3)
    flow.scales[0][-1].s.requires_grad_(False)
    eager, compiled = (Backprop(flow, partial(negative_log_likelihood, flow), False) for _ in "ab")
    compiled.compile(batch)
    assert (compiled.inductor.seconds > 0, compiled.inductor.obstacle) == (True, None)
    for parameter in flow.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    torch.testing.assert_close(compiled(-batch), eager(-batch), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("build", "shape", "loss"),
    [
        (lambda: realnvp(3, 2, [8], stairs=True), [3], negative_log_likelihood),
        (lambda: multiscale([1, 8, 8], [2, 2], stairs=True), [1, 8, 8], negative_log_likelihood),
        (lambda: MADE([3], [8]), [3], negative_log_likelihood),
        (lambda: RBM(3, 2), [3], contrastive_divergence),
        (lambda: mlp_energy([3], [8], binary=True), [3], contrastive_divergence),
        (lambda: conv_energy([1, 5, 6], [2, 2], binary=False), [1, 5, 6], contrastive_divergence),
    ],
)
def test_gradients_run_on_another_device(build, shape, loss):
    """Fake tensors refuse to mix devices, and to give up a value, which would stall a GPU."""
    model = build().to("meta")
    with FakeTensorMode(allow_non_fake_inputs=True):
        gradient = Backprop(model, partial(loss, model), True)(torch.ones(4, *shape, device="meta"))
    assert {part.device.type for part in gradient.parts} == {"meta"}


def watch(**how):
    noise = np.random.default_rng(0).normal(size=(2, 100))
    noise -= noise.mean(axis=1, keepdims=True)
    made = Watch(lambda weights: weights["level"] + noise[weights["noise"]], 10, **how)
    made.begin({"level": -9, "noise": 0})
    return made


def test_the_best_weights_are_kept_until_patience_runs_out():
    seen = watch(choosing=True)
    levels = {100: -3, 1000: -1, 1200: -2, 1400: np.nan, 1500: -1.01}
    stops = [seen.look(step, {"level": level, "noise": 0}) for step, level in levels.items()]
    assert (stops, seen.kept.step) == ([False] * 4 + [True], 1000)
    assert seen.state(1600, {"level": 0, "noise": 0})["step"] == 1600
    assert seen.kept.step == 1000


def test_a_tolerance_is_measured_from_the_peak():
    seen = watch(choosing=True, tolerance=3.0)  # the difference has a standard error near 0.14
    for step, level in enumerate([0, -0.2, -0.35, -0.5]):
        seen.look(step, {"level": level, "noise": min(step, 1)})
    assert seen.kept.step == 2


def test_without_choosing_the_newest_weights_are_kept():
    seen = watch(choosing=False)
    assert not any(seen.look(step, {"level": -step, "noise": 0}) for step in (1, 5000))
    assert seen.kept.step == 5000
