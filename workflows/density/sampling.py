"""Samples and densities of a trained model, in the user's units and in bounded memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...actors.walker import Moves, Walker
from ...envs.env import Array
from ...learners.fitting import in_chunks
from ...models.precision import fast_products
from ...models.scaling import Scaled

ROUNDS = 20
STEPS = {"block_gibbs": 200, "gibbs": 20}
USUAL_STEPS = 100


def log_density(model: Scaled, x: Tensor) -> Array:
    """For an energy model, up to log Z."""
    return np.asarray(in_chunks(model, x).numpy())


@torch.no_grad()
@fast_products()
def draw(model: Scaled, n: int, seed: int | None) -> Array:
    """From a model that can `sample`."""
    network: Any = model.network
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(np.random.default_rng(seed).integers(2**63)))
        return np.asarray(model.scaling.inverse(network.sample(n)).numpy())


def walk(
    model: Scaled,
    moves: dict[str, Any],
    learner: dict[str, Any],
    n: int,
    seed: int | None,
    steps: int | None = None,
) -> Array:
    """From an energy model: the ends of n chains that start at training's last negatives."""
    for_starts, for_chains = np.random.SeedSequence(seed).spawn(2)
    kernel, step_size = moves["kernel"], learner["chains"]["step_size"]
    exact = Moves("mala" if kernel == "ula" else kernel, moves["jumps"])
    walker = Walker(model.network, model.scaling.shape, exact, for_chains)
    walker.step_size, anchors = step_size, torch.tensor(learner["negatives"]).float()
    x = anchors[np.resize(np.random.default_rng(for_starts).permutation(len(anchors)), n)]
    for part in np.array_split(np.arange(steps or STEPS.get(kernel, USUAL_STEPS)), ROUNDS):
        x = walker.walk(x, len(part), anchors) if len(part) else x
    return np.asarray(model.scaling.inverse(x).numpy())
