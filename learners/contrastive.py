"""Contrastive divergence (Hinton 2002; Tieleman 2008)."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..envs import HeadraceError
from ..envs.env import Array
from ..models.block import Block, Credit
from ..models.energies import RBM
from ..models.precision import fast_products
from ..models.weights import export
from .fitting import Fitting
from .guard import Guard

KEPT_NEGATIVES = 1024
LARGE = 2**16
DEEPEST_CUT = 0.01
"""A run whose step would have to shrink by more than this stops."""


def contrastive_divergence(energy: nn.Module, batch: Tensor) -> Tensor:
    """mean f(samples) − mean f(data), for a batch of data followed by as many samples.

    If the samples are from the model, its gradient is that of the negative log-likelihood.
    """
    data, samples = energy(batch).chunk(2)
    loss: Tensor = samples.mean() - data.mean()
    return loss


class Update(NamedTuple):
    data: Tensor
    negatives: Tensor
    restarts: int
    """Of the chains that made the negatives."""


@dataclass
class ContrastiveLearner(Fitting):
    """On divergence it returns to the weights last kept, halves its step and restarts the chains.

    The step has recovered by the time that the run is four times as long.
    """

    guard: Guard
    lagging: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self._causes: list[str] = []
        self._chains: dict[str, Any] = {"step_size": None}
        self._negatives = [self.feed.rows[:0]]
        self._sound = self._ends() | {"negatives": self._noise()}
        self.guard.least_error = self.guard.error(self.descent.weights())

    def batches(self, block: Block, batch_size: int, spent: float) -> Sequence[Update]:
        items, schema = block.items, self.feed.schema
        if schema.kind == "binary":
            negatives = np.unpackbits(items["x"], axis=1, count=schema.dim)
        else:
            negatives = items["x"].copy()
        if items["restarts"].min() >= len(self._causes):
            self._chains = {name: float(items[name].mean()) for name in ("acceptance", "step_size")}
            self._negatives = [*self._negatives[-KEPT_NEGATIVES // len(block) :], negatives]
        oldest = items["restarts"].reshape(-1, batch_size).min(axis=1)
        return self._deal(Block.of(negatives=negatives, restarts=oldest.repeat(batch_size)), spent)

    def unpack(self, share: Block, size: int, **notes: Any) -> Sequence[Update]:
        data = super().unpack(share, size, **notes)
        negatives = share.items["negatives"].astype(np.float32, copy=False)
        samples = self._on_device(negatives).view(-1, *data[0].shape).unbind()
        return list(map(Update, data, samples, share.items["restarts"][::size].tolist()))

    def update(self, batch: Update) -> Credit:
        if batch.restarts < len(self._causes):  # from chains that have since been discarded
            if self.team.size > 1:  # which the other learners do not know
                self._whole_gradient(batch)
            return Credit(0, 0, 0.0)
        gradient, paused = self._whole_gradient(batch)
        with fast_products():
            sums = torch.stack([part.sum() for part in gradient.parts if part is not None])
            if math.isfinite(gap := (gradient.loss + 0 * sums.sum()).item()):
                self.descent.apply(gradient)
                self.step_size.cut = min(1, self.step_size.cut * (1 + 0.5 / self.descent.step))
        self.guard.follow(gap)
        due = self.watch.is_due(self.descent.step) or not math.isfinite(gap)
        return Credit(1, self.batch_size, paused, last=due and self._look())

    def weights(self) -> dict[str, Any]:
        """Chains that will round a large matrix get it rounded, since sending it is the delay."""
        tensors = self.descent.model.state_dict()
        if self.backprop.mixed:
            tensors = {name: t.half() if t.numel() >= LARGE else t for name, t in tensors.items()}
        return {"weights": export(tensors), "restarts": len(self._causes)}

    def preview(self) -> dict[str, Any]:
        return {"weights": super().preview(), "negatives": self._ends()["negatives"]}

    def metrics(self) -> dict[str, float | None]:
        own = {"validation_contrast": self.watch.figure(), "rollbacks": len(self._causes)}
        return {"loss": self.descent.mean_loss(), **own, **self._chains}

    def state(self) -> dict[str, Any]:
        """If the model has diverged since the last look, this is as if it had rolled back."""
        state: dict[str, Any] = super().state() | {"cut": self.step_size.cut}
        if cause := self.guard.trouble(self.descent.model, self.guard.error(state["average"])):
            kept = asdict(self.watch.kept)
            state |= {"kept": kept, "weights": kept["weights"], "average": kept["weights"]}
            return state | {"rollbacks": [*self._causes, self._dated(cause)], "ends": self._sound}
        return state | {"rollbacks": self._causes, "ends": self._ends()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._causes, self.step_size.cut = state["rollbacks"], state["cut"]
        self._sound, self._negatives = state["ends"], [state["ends"]["negatives"]]
        self.guard.least_error = self.guard.error(state["average"])

    def _rows(self, batch: Update) -> Tensor:
        return torch.cat([batch.data, self._caught_up(batch.negatives)])

    def _look(self) -> bool:
        """Returns whether to stop, which only overfitting calls for."""
        average, guard = self.descent.weights(averaged=True), self.guard
        if cause := guard.trouble(self.descent.model, error := guard.error(average)):
            self._roll_back(cause)
            return False
        self._sound, guard.least_error = self._ends(), min(error, guard.least_error)
        return self.watch.look(self.descent.step, average) and error == guard.least_error

    def _roll_back(self, cause: str) -> None:
        self._causes.append(self._dated(cause))
        self.descent.rewind(weights := self.watch.kept.weights)
        self.guard = replace(self.guard, least_error=self.guard.error(weights), gap=0.0)
        self.watch.looked, self.step_size.cut = self.descent.step, self.step_size.cut / 2
        self._negatives = [self._sound["negatives"]]
        self._chains = {"step_size": self._sound["step_size"]}
        if self.step_size.cut < DEEPEST_CUT:
            raise HeadraceError(
                f"Training diverged {len(self._causes)} times, with ever smaller steps. "
                f"{self._causes[-1]} Raise k, or lower lr, max_lag or step_size. Your own energy "
                "must fall far from the data, or it has no finite Z."
            )

    def _dated(self, cause: str) -> str:
        return f"At update {self.descent.step:,}, {cause}."

    def _caught_up(self, negatives: Tensor) -> Tensor:
        """An RBM's get a last sweep under the current weights. Lag otherwise makes it oscillate."""
        if not (self.lagging and isinstance(rbm := self.descent.model, RBM)):
            return negatives

        def uniform(*shape: int) -> Tensor:
            if negatives.is_cpu:
                return torch.from_numpy(self.feed.rng.random(shape, np.float32))
            return torch.rand(shape, device=negatives.device)

        return rbm.gibbs(negatives.flatten(1), 1, uniform, self.backprop.mixed).view_as(negatives)

    def _ends(self) -> dict[str, Any]:
        """Where the chains stand, for sampling to go on from. `_sound` is the last healthy one."""
        negatives = np.concatenate(self._negatives)[
            -max(KEPT_NEGATIVES, len(self._negatives[-1])) :
        ]
        return {"negatives": negatives, "step_size": self._chains["step_size"]}

    def _noise(self) -> Array:
        """Stands in for the negatives of a model that diverges before its first look."""
        noise = self.feed.rng.standard_normal((self.batch_size, self.feed.schema.dim), np.float32)
        return (noise > 0).astype(np.uint8) if self.feed.schema.kind == "binary" else noise
