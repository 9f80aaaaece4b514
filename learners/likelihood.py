"""Maximum likelihood, which minimises the KL divergence from the data."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..models.block import Block, Credit
from ..models.precision import fast_products
from .fitting import Fitting


def negative_log_likelihood(model: Any, rows: Tensor) -> Tensor:
    """−mean log p(x)."""
    loss: Tensor = -model.log_prob(rows).mean()
    return loss


class LikelihoodLearner(Fitting):
    """Makes its own batches: that is faster than receiving them."""

    def batches(self, block: Block, batch_size: int, spent: float) -> Sequence[Tensor]:
        return self._deal(block, spent)

    def update(self, batch: Tensor) -> Credit:
        gradient, paused = self._whole_gradient(batch)
        with fast_products():
            self.descent.apply(gradient)
        step = self.descent.step
        stop = self.watch.is_due(step) and self.watch.look(step, self.preview())
        return Credit(1, self.batch_size, paused, last=stop)

    def metrics(self) -> dict[str, float | None]:
        return {"loss": self.descent.mean_loss(), "validation_log_likelihood": self.watch.figure()}
