"""Contrastive divergence (Hinton 2002; Tieleman 2008), with a guard against its failures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..envs import HeadraceError
from ..envs.env import Array
from ..models.block import Block, Credit
from ..models.energies import RBM
from ..models.precision import fast_products
from ..models.weights import Weights, export
from .fitting import Fitting, in_chunks

KEPT_NEGATIVES = 1024
NEIGHBOURS, NEAREST, FARTHEST = 2048, 0.03, 1.0
LARGE = 2**16
DEEPEST_CUT = 0.01
"""A run whose step would have to shrink by more than this stops."""
WORSE = 1.25
"""A model has diverged if its error on training rows has grown by this factor from the least."""
MAX_GAP = 6.0
"""So has one whose f differs between data and chains by this many of its sds, or of √dim."""


def contrastive_divergence(energy: nn.Module, batch: Tensor) -> Tensor:
    """mean f(samples) − mean f(data), for a batch of data followed by as many samples.

    If the samples are from the model, its gradient is that of the negative log-likelihood.
    """
    data, samples = energy(batch).chunk(2)
    loss: Tensor = samples.mean() - data.mean()
    return loss


def contrast(rows: Tensor, binary: bool) -> Callable[[nn.Module], Tensor]:
    """Each row's mean log σ(f(x) − f(x′)) over fixed neighbours x′, a proper score that needs no Z.

    A neighbour has one bit flipped, which gives the pseudo-likelihood; or Gaussian noise added
    (Ceylan and Gutmann 2018).
    """
    rng, n, dim = np.random.default_rng(0), len(rows), math.prod(rows.shape[1:])
    x = rows.flatten(1).repeat(each := math.ceil(NEIGHBOURS / max(n, 1)), 1)
    if binary:
        flip = torch.tensor(rng.integers(dim, size=(len(x), 1)) == np.arange(dim)).to(x)
        near = (x - flip).abs()
    else:
        reach = NEAREST * (FARTHEST / NEAREST) ** rng.random((len(x), 1)) * math.sqrt(2 / dim)
        near = x + torch.tensor(reach * rng.standard_normal(x.shape)).to(x)

    def score(energy: nn.Module) -> Tensor:
        there = in_chunks(energy, near.unflatten(1, rows.shape[1:])).view(each, n)
        return F.logsigmoid(in_chunks(energy, rows) - there).mean(dim=0)

    return score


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

    health: Callable[[Weights], Array]
    """`contrast` on some training rows."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._causes: list[str] = []
        self._negatives: list[Array] = [self.feed.rows[:0]]
        self._chains: dict[str, float | None] = {}
        self._gap, self._least_error, self._improving = 0.0, self._error(), False
        self.watch.look(0, self.descent.weights())

    def batches(self, block: Block, batch_size: int, spent: float) -> Sequence[Update]:
        self.step_size.spent, items = spent, block.items
        self._chains = {name: float(items[name].mean()) for name in ("acceptance", "step_size")}
        schema = self.feed.schema
        if schema.kind == "binary":
            negatives = np.unpackbits(items["x"], axis=1, count=schema.dim)
        else:
            negatives = items["x"].copy()
        self._negatives = [*self._negatives[-KEPT_NEGATIVES // len(block) :], negatives]
        data = self.feed.take(len(block))
        samples = torch.from_numpy(negatives).to(data).view_as(data)
        restarts = items["restarts"].reshape(-1, batch_size).min(axis=1)
        return list(
            map(Update, data.split(batch_size), samples.split(batch_size), restarts.tolist())
        )

    def update(self, batch: Update) -> Credit:
        if batch.restarts < len(self._causes):  # from chains that have since been discarded
            return Credit(0, 0, 0.0)
        with fast_products():
            rows = torch.cat([batch.data, self._caught_up(batch.negatives)])
            paused = self._compile_if_due(rows)
            gradient = self.backprop(rows)
            sums = [part.sum() for part in gradient.parts if part is not None]
            if math.isfinite(gap := (gradient.loss + 0 * torch.stack(sums).sum()).item()):
                self.descent.apply(gradient)
                self.step_size.cut = min(1, self.step_size.cut * (1 + 0.5 / self.descent.step))
        self._gap += (abs(gap) - self._gap) / 16
        due = self.watch.is_due(self.descent.step) or not math.isfinite(gap)
        if due and (cause := self._trouble(batch.data)):
            self._roll_back(cause)
        credit = self._credit(paused)
        return replace(credit, last=credit.last and self._improving)

    def weights(self) -> dict[str, Any]:
        """Chains that will round a large matrix get it rounded, since sending it is the delay."""
        tensors = self.descent.model.state_dict()
        if self.backprop.mixed:
            tensors = {name: t.half() if t.numel() >= LARGE else t for name, t in tensors.items()}
        return {"weights": export(tensors), "restarts": len(self._causes)}

    def preview(self) -> dict[str, Any]:
        return {"weights": super().preview(), "negatives": self._latest_negatives()}

    def metrics(self) -> dict[str, float | None]:
        own = {"validation_contrast": self.watch.latest, "rollbacks": len(self._causes)}
        return {"loss": self.descent.mean_loss(), **own, **self._chains}

    def state(self) -> dict[str, Any]:
        own = {"rollbacks": self._causes, "least_error": self._least_error, "chains": self._chains}
        return (
            super().state()
            | own
            | {"negatives": self._latest_negatives(), "cut": self.step_size.cut}
        )

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._causes, self._least_error = state["rollbacks"], state["least_error"]
        self._negatives, self._chains = [state["negatives"]], state["chains"]
        self.step_size.cut = state["cut"]

    def _caught_up(self, negatives: Tensor) -> Tensor:
        """An RBM's get a last sweep under the current weights. Lag otherwise makes it oscillate."""
        if not isinstance(rbm := self.descent.model, RBM):
            return negatives

        def uniform(*shape: int) -> Tensor:
            if negatives.is_cpu:
                return torch.from_numpy(self.feed.rng.random(shape, np.float32))
            return torch.rand(shape, device=negatives.device)

        return rbm.gibbs(negatives.flatten(1), 1, uniform, self.backprop.mixed).view_as(negatives)

    def _latest_negatives(self) -> Array:
        return np.concatenate(self._negatives)[-KEPT_NEGATIVES:]

    def _error(self) -> float:
        return -float(self.health(self.descent.weights(averaged=True)).mean())

    def _trouble(self, data: Tensor) -> str | None:
        if not math.isfinite(self._gap):
            return "the energy or its gradient was not finite"
        spread = in_chunks(self.descent.model, data).std(correction=0).item()
        error = self._error()
        if self._gap > MAX_GAP * max(spread, math.sqrt(self.feed.schema.dim)):
            return (
                f"the chains lost track of the model: their f was {self._gap:.3g} from the data's"
            )
        if not error <= WORSE * self._least_error + 0.01:
            return "the model grew worse at telling its own training rows from their neighbours"
        self._improving = error <= self._least_error  # else a poor validation score is no overfit
        self._least_error = min(error, self._least_error)
        return None

    def _roll_back(self, cause: str) -> None:
        assert self.watch.kept is not None
        self._causes.append(f"At update {self.descent.step:,}, {cause}.")
        self.descent.rewind(self.watch.kept.weights)
        if self.step_size.cut / 2 < DEEPEST_CUT:
            raise HeadraceError(
                f"Training diverged {len(self._causes)} times, with ever smaller steps. "
                f"{self._causes[-1]} Raise k or lower max_lag or lr; your own energy must fall "
                "far from the data, or it has no finite Z."
            )
        self.step_size.cut, self._gap, self._least_error = (
            self.step_size.cut / 2,
            0.0,
            self._error(),
        )
