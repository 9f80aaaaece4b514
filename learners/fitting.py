"""What the learners that fit a model to data share."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..envs.env import Array
from ..models.block import Block
from ..models.feed import Feed
from ..models.paths import as_tensor
from ..models.precision import fast_products
from ..models.weights import Weights, load_weights
from .backprop import Backprop
from .gradient import Descent, Gradient
from .team import Team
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
        self.team = Team()
        self.watch.begin(self.descent.weights())

    def join(self, team: Team) -> None:
        self.team = team
        if team.rank:
            self.feed.rng = self.feed.rng.spawn(team.size)[team.rank]

    def unpack(self, share: Block, size: int, **notes: Any) -> Sequence[Any]:
        self._compiling, self._weight = notes["compile"], size / self.batch_size
        return list(self._on_device(share.items["data"]).split(size))

    def gradient(self, batch: Any) -> Gradient:
        with fast_products():
            rows = self._rows(batch)
            if self._compiling:
                self.backprop.compile(rows)
            gradient = self.backprop(rows)
        return gradient if self._weight == 1 else gradient.times(self._weight)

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

    def _deal(self, block: Block, spent: float) -> Sequence[Any]:
        """With as many rows of the data."""
        now, self.step_size.spent = time.perf_counter(), spent
        began, first = self._began = self._began or (now, spent)
        long = (now - began) * (1 - spent) > COMPILE_FOR_SECONDS * (spent - first)
        due = long and now - began > COMPILE_AFTER_SECONDS if self.compile is None else self.compile
        block = block.with_items(data=self.feed.take(len(block)).numpy())
        return self.team.deal(self, block, self.batch_size, compile=due)

    def _on_device(self, rows: Array) -> Tensor:
        return as_tensor(rows, next(self.descent.model.parameters()).device, ahead=True)

    def _rows(self, batch: Any) -> Tensor:
        """What the loss is a function of."""
        rows: Tensor = batch
        return rows

    def _whole_gradient(self, batch: Any) -> tuple[Gradient, float]:
        """And the seconds spent compiling."""
        before = self.backprop.inductor.seconds
        return self.team.gradient(self, batch), self.backprop.inductor.seconds - before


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
