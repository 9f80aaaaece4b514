"""Samples and densities of a trained model, in the user's units and in bounded memory."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...actors.walker import Moves, Walker
from ...envs.env import Array
from ...learners.fitting import in_chunks
from ...models.precision import fast_products
from ...models.scaling import Scaled

MOST_REDRAWS = 20
ROUNDS = 20
"""Each begins with the jumps."""
STEPS = {"block_gibbs": 200, "gibbs": 20}
USUAL_STEPS = 100


def log_density(model: Scaled, x: Tensor) -> Array:
    """For an energy model, up to log Z."""
    return np.asarray(in_chunks(model, x).numpy())


@torch.no_grad()
@fast_products()
def draw(model: Scaled, n: int, seed: int) -> Array:
    """From a model that can `sample`. Rows that are far beyond the data are drawn again.

    Likelihood barely notices a thousandth of the mass out there, but a mean of samples would.
    """
    network: Any = model.network
    (low, high), rows = (
        model.scaling.plausible,
        torch.empty(n, model.scaling.plausible.shape[1]).double(),
    )
    wild = torch.ones(n, dtype=torch.bool)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        for _ in range(MOST_REDRAWS):
            rows[wild] = model.scaling.inverse(network.sample(int(wild.sum())))
            if not (wild := ~((low <= rows) & (rows <= high)).all(dim=1)).any():
                break
    return np.asarray(rows.clamp(low, high).numpy())


@dataclass(frozen=True)
class ChainEnds:
    """Where an energy model's training left its chains, and how they moved."""

    negatives: Array
    step_size: float | None
    kernel: str
    jumps: int

    @classmethod
    def of(cls, checkpoint: dict[str, Any]) -> "ChainEnds":
        learner, moves = checkpoint["trainer"]["learner"], checkpoint["problem"]["moves"]
        return cls(**learner["ends"], **moves)

    def walk(self, model: Scaled, n: int, seed: int, steps: int | None = None) -> Array:
        """The ends of n chains that start there. Their kernel is exact, whatever training's was."""
        for_starts, for_chains = np.random.SeedSequence(seed).spawn(2)
        moves = Moves("mala" if self.kernel == "ula" else self.kernel, self.jumps)
        walker = Walker(deepcopy(model.network), model.scaling.shape, moves, for_chains)
        walker.step_size = self.step_size or walker.step_size
        anchors = torch.tensor(self.negatives).float()
        x = anchors[np.resize(np.random.default_rng(for_starts).permutation(len(anchors)), n)]
        steps = steps or STEPS.get(self.kernel, USUAL_STEPS)
        for part in np.array_split(np.arange(steps), min(ROUNDS, steps)):
            x = walker.walk(x, len(part), anchors)
        return np.asarray(model.scaling.inverse(x).numpy())
