"""What the learners that fit a model to data share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..envs.env import Array
from ..models.feed import Feed
from ..models.precision import fast_products
from ..models.weights import Weights, load_weights
from .backprop import Backprop
from .gradient import Descent
from .watch import Watch

WARM_UP_UPDATES = 40
COMPILE_AFTER_SECONDS, COMPILE_FOR_SECONDS = 4.0, 30.0
"""Unless told, a learner compiles once it has run this long, if this much more is to come."""
VALUES_AT_ONCE, ROWS_AT_ONCE = 2**18, 4096


@dataclass
class StepSize:
    """The factor on the optimiser's step: it rises at first, and falls to 0 with the budget."""

    constant: bool
    spent: float = 0.0
    cut: float = 1.0

    def __call__(self, step: int) -> float:
        shape = min(1.0, (step + 1) / WARM_UP_UPDATES) * (1 - self.spent)
        return self.cut * (1.0 if self.constant else shape)


@dataclass
class Fitting:
    """Most of a `Learner`. A subclass makes the batches, and updates on them."""

    feed: Feed
    batch_size: int
    backprop: Backprop
    descent: Descent
    step_size: StepSize
    watch: Watch
    compile: bool | None

    def __post_init__(self) -> None:
        self._began: tuple[float, float] | None = None
        self.watch.begin(self.descent.weights())

    def weights(self) -> Any:
        return self.descent.weights()

    def preview(self) -> Any:
        return self.descent.weights(averaged=True)

    def state(self) -> dict[str, Any]:
        state = self.descent.state()
        kept = self.watch.state(self.descent.step, state["average"])
        return state | {"kept": kept, "not_compiled": self.backprop.inductor.obstacle}

    def restore(self, state: dict[str, Any]) -> None:
        self.descent.restore(state)
        self.watch.restore(state["kept"], self.descent.step)
        # Shuffle anew, or each resume would begin with the same rows.
        seed = [self.descent.step, int(self.feed.rng.integers(2**63))]
        self.feed.rng = np.random.Generator(np.random.SFC64(seed))

    def _compile_if_due(self, batch: Tensor) -> float:
        """Returns the seconds that it took."""
        now, spent = time.perf_counter(), self.step_size.spent
        began, first = self._began = self._began or (now, spent)
        long = (now - began) * (1 - spent) > COMPILE_FOR_SECONDS * (spent - first)
        due = long and now - began > COMPILE_AFTER_SECONDS if self.compile is None else self.compile
        return self.backprop.compile(batch) if due else 0.0


def judging(twin: nn.Module, score: Callable[[nn.Module], Tensor]) -> Callable[[Weights], Array]:
    """Scores any weights, in a spare model."""
    twin.eval()

    def judge(weights: Weights) -> Array:
        load_weights(twin, weights)
        return score(twin).double().numpy(force=True)

    return judge


@torch.no_grad()
def in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """`function(rows)`, in bounded memory."""
    if not len(rows):
        return rows.new_empty(0)
    with fast_products():
        return torch.cat([function(chunk) for chunk in rows.split(chunk_rows(rows[0].numel()))])


def chunk_rows(dim: int) -> int:
    return max(1, min(ROWS_AT_ONCE, VALUES_AT_ONCE // dim))
