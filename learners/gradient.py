"""Gradient descent on one model, with a running average of its weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..envs import HeadraceError
from ..models.weights import Weights, export, load_weights

AVERAGE_POWER = 10
"""Update t enters the average with weight ∝ t⁹, so it spans the last tenth of any run."""


class Gradient(NamedTuple):
    """A loss, and its gradient for each parameter that it depends on."""

    loss: Tensor
    parts: list[Tensor | None]

    def times(self, factor: float) -> "Gradient":
        return Gradient(self.loss * factor, [p if p is None else p * factor for p in self.parts])


class Descent:
    """Takes optimiser steps without waiting for the device; `weights` checks them afterwards."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        schedule: Callable[[int], float] | None = None,
    ) -> None:
        self.model, self.optimizer, self.schedule, self.step = model, optimizer, schedule, 0
        self._rates = [group.get("lr") for group in optimizer.param_groups]
        self._parameters = dict(model.named_parameters())
        self._live: list[Tensor] = [p.detach() for p in self._parameters.values()]
        self._average = [p.clone() for p in self._live]
        self._losses: list[Tensor] = []
        self._checked: list[float] = []

    def gradient(self, loss: Tensor) -> Gradient:
        """The half of an update that does not depend on its number, and so can be recorded."""
        for parameter in self._parameters.values():
            parameter.grad = None
        loss.backward()
        return Gradient(loss.detach(), [p.grad for p in self._parameters.values()])

    def apply(self, gradient: Gradient) -> None:
        """The other half. It keeps none of the gradient's tensors for later."""
        for parameter, part in zip(self._parameters.values(), gradient.parts, strict=True):
            parameter.grad = part
        if self.schedule:
            self._scale_rates(self.schedule(self.step))
        self.optimizer.step()
        self.step += 1
        share = AVERAGE_POWER / (self.step + AVERAGE_POWER - 1)
        torch._foreach_lerp_(self._average, self._live, share)
        self._losses.append(gradient.loss.clone())

    def weights(self, averaged: bool = False) -> Weights:
        """The model's parameters and buffers. Raises if training has left the finite numbers."""
        self._check_losses()
        tensors = self.model.state_dict(keep_vars=True)
        if averaged:
            average = dict(zip(map(id, self._parameters.values()), self._average, strict=True))
            tensors = {name: average.get(id(tensor), tensor) for name, tensor in tensors.items()}
        weights = export(tensors)
        for name in self._parameters:
            if not np.isfinite(weights[name]).all():
                raise self._diverged(f"The parameter {name}", self.step)
        return weights

    def mean_loss(self) -> float | None:
        """Over the updates since this was last asked, if there were any."""
        self._check_losses()
        losses, self._checked = self._checked, []
        return float(np.mean(losses)) if losses else None

    def state(self) -> dict[str, Any]:
        """Everything that a resumed run needs."""
        return {
            "step": self.step,
            "weights": self.weights(),
            "average": self.weights(averaged=True),
            "optimizer": _convert(
                self.optimizer.state_dict(), Tensor, lambda t: export({"": t})[""]
            ),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Continue from `state`, at the step size and decay that this learner was built with."""
        self.step = state["step"]
        self.rewind(state["average"])
        load_weights(self.model, state["weights"])
        saved = _convert(state["optimizer"], np.ndarray, torch.tensor)
        saved["state"] = {int(index): entry for index, entry in saved["state"].items()}
        for old, new in zip(saved["param_groups"], self.optimizer.param_groups, strict=True):
            old.update({key: new[key] for key in new.keys() & {"weight_decay"}})
        self.optimizer.load_state_dict(saved)
        self._scale_rates(1.0)

    def rewind(self, weights: Weights) -> None:
        """Go on from earlier weights, and forget what the optimiser has seen."""
        load_weights(self.model, weights)
        self._average = [p.clone() for p in self._live]
        self.optimizer.state.clear()

    def _scale_rates(self, factor: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            if rate is not None:
                group["lr"] = rate * factor

    def _check_losses(self) -> None:
        if self._losses:
            losses, self._losses = torch.stack(self._losses).tolist(), []
            if not (finite := np.isfinite(losses)).all():
                raise self._diverged("The loss", self.step - len(losses) + int(finite.argmin()) + 1)
            self._checked += losses

    @staticmethod
    def _diverged(what: str, step: int) -> HeadraceError:
        return HeadraceError(
            f"{what} is not finite at update {step}. Lower lr, or check your own network or "
            "objective, and the outputs that it reads."
        )


def _convert(tree: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _convert(value, kind, convert) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [_convert(value, kind, convert) for value in tree]
    return convert(tree) if isinstance(tree, kind) else tree
