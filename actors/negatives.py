"""Contrastive divergence's sampler: short or persistent chains under the newest weights."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..envs.env import Array
from ..models import Block
from ..models.feed import Feed
from ..models.weights import Weights, load_weights
from .walker import FIRST_STEP, Walker


@dataclass
class NegativeSampler:
    """Its chains start at rows of the data or where they were saved, and at rows again
    when the learner has rolled back."""

    walker: Walker
    feed: Feed
    k: int
    persistent: bool

    def __post_init__(self) -> None:
        self._chains: Tensor | None = None
        self._restarts = 0

    def prepare(self, chains: int, saved: dict[str, Any] | None) -> None:
        """Take on this many chains, where the saved ones stood, and compile their moves."""
        self._count = chains
        if self.walker.moves.compile:
            self.sample(chains)
        self._restart()
        if saved:
            self._restarts = saved["restarts"]
            self._chains = torch.tensor(saved["x"], dtype=torch.float32, device=self.feed.device)
            self.walker.step_size = self.walker.moves.step_size or saved["step_size"] or FIRST_STEP

    def obstacle(self) -> str | None:
        """Why compiling failed, if it did."""
        return self.walker.compiler.obstacle

    def load(self, weights: dict[str, Any]) -> None:
        load_weights(self.walker.energy, weights["weights"])
        if weights["restarts"] != self._restarts:
            self._restarts = weights["restarts"]
            self._restart()

    def sample(self, n: int) -> tuple[Block, list[dict[str, Any]]]:
        walker, chains, rounds = self.walker, self._count, []
        anchors = self._rows(chains) if walker.moves.jumps else torch.empty(0)
        for _ in range(math.ceil(n / chains)):
            if self._chains is None or not self.persistent:
                self._chains = self._rows(chains)
            self._chains = walker.walk(self._chains, self.k, anchors, tune=True)
            rounds.append(self._chains)
        x = torch.cat(rounds)[:n].numpy(force=True)
        if self.feed.schema.kind == "binary":
            x = np.packbits(x != 0, axis=1)
        alike = {
            "restarts": self._restarts,
            "acceptance": walker.acceptance,
            "step_size": walker.step_size,
        }
        return Block.of(x=x, **{k: np.full(n, v) for k, v in alike.items()}), []

    def anneal(self, weights: Weights, step_size: float | None, *args: Any) -> tuple[Array, Array]:
        """Once training is over, in float32. See `Walker.anneal`."""
        load_weights(self.walker.energy, weights)
        self.walker.step_size = step_size or FIRST_STEP
        self.walker.moves = replace(self.walker.moves, mixed=False)
        return self.walker.anneal(*args)

    def _restart(self) -> None:
        self._chains, self.walker.step_size = None, self.walker.moves.step_size or FIRST_STEP

    def _rows(self, n: int) -> Tensor:
        return self.feed.take(n).flatten(1)
