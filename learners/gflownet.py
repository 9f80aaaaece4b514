"""Turns blocks of scored trajectories into updates of a policy."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..envs import Env
from ..models import Batch, Block, Policy
from ..models.paths import Paths, as_tensor, collate, final_states
from ..models.weights import Weights
from .gradient import Descent, Gradient
from .graphs import Graphs
from .objectives import Objective, log_weights
from .tally import Tally
from .target import Target
from .team import Team, pooled

Update = tuple[Paths, Tensor | None]
"""A batch, and which of its trajectories have a reward of 0, where that is used."""


@dataclass
class GFlowNetLearner:
    """Log-probabilities are always recomputed, so neither lag nor exploration enters a loss."""

    env: Env
    policy: Policy
    objective: Objective
    descent: Descent
    target: Target
    inflows: bool
    """Whether the objective reads `Batch.log_inflow`."""
    is_trajectory_balance: bool
    recorded: bool = False
    """Whether to pad batches to a few shapes, and replay each shape's passes as a CUDA graph. The
    default network and the built-in objectives allow that."""

    def __post_init__(self) -> None:
        self.tally = Tally.empty(self.env.start())
        self._graphs: Graphs[Gradient] = Graphs()
        self.team = Team()

    def join(self, team: Team) -> None:
        self.team, self.recorded = team, False

    def batches(self, block: Block, batch_size: int, spent: float) -> Sequence[Update]:
        """Prepare a block's updates, with this share of the budget spent."""
        true_log_r, pivot = self.env.log_target(block.items["log_score"]), self.target.pivot
        self.tally.add(final_states(block), true_log_r)
        log_r = self.target.log_rewards(true_log_r, batch_size, spent)
        block = block.with_items(log_r=log_r)
        if self.is_trajectory_balance and self.target.has_zeros:
            block = block.with_items(is_zero=~self.target.is_positive(true_log_r))
        updates = self.team.deal(self, block, batch_size)
        restarted = self.target.pivot is None or self.target.pivot != pivot
        if restarted or self.is_trajectory_balance:
            first = updates[0]
            if self.team.size > 1:
                (first,) = self.unpack(block.select(np.arange(batch_size)), batch_size)
            (self._set_offsets if restarted else self._keep_log_z_near)(*first)
        return updates

    def unpack(self, share: Block, size: int, **notes: Any) -> list[Update]:
        device, log_r = self.policy.device, share.items["log_r"]
        paths = collate(self.env, share, log_r, size, device, self.inflows, self.recorded)
        zeros: tuple[Tensor, ...] = ()
        if "is_zero" in share.items and paths[0].backward_mask is None:
            zeros = as_tensor(share.items["is_zero"], device, ahead=True).split(size)
        return list(zip_longest(paths, zeros))

    def gradient(self, batch: Update) -> Gradient:
        if self.recorded:
            return self._replay(*batch)
        scored = self._score(*batch)
        if self.team.size > 1:
            scored = replace(scored, pooled=pooled)
        return self.descent.gradient(self.team.part_of_mean(self.objective(scored)))

    def update(self, batch: Update) -> None:
        self.descent.apply(self.team.gradient(self, batch))

    def weights(self) -> Weights:
        return self.descent.weights()

    def preview(self) -> Weights:
        return self.descent.weights(averaged=True)

    def metrics(self) -> dict[str, float | None]:
        best = self.tally.best_log_rewards
        return {
            "loss": self.descent.mean_loss(),
            "distinct": self.tally.count(),
            "best_log_reward": float(best[0]) if len(best) else None,
        }

    def state(self) -> dict[str, Any]:
        return self.descent.state() | {"target": asdict(self.target), "tally": asdict(self.tally)}

    def restore(self, state: dict[str, Any]) -> None:
        self.descent.restore(state)
        self.target = Target(**state["target"] | {"anneal_steps": self.target.anneal_steps})
        self.tally = Tally(**state["tally"])

    def _replay(self, paths: Paths, is_zero: Tensor | None) -> Gradient:
        """The gradient of a padded batch's mean loss, with the padding left out."""
        given = {k: v for k, v in vars(paths).items() if isinstance(v, Tensor)}
        given |= {} if is_zero is None else {"is_zero": is_zero}

        def gradient(tensors: Sequence[Tensor]) -> Gradient:
            inputs: dict[str, Any] = dict(zip(given, tensors, strict=True))
            is_zero = inputs.pop("is_zero", None)
            padded = replace(paths, **inputs)
            losses = self.objective(self._score(padded, is_zero))
            if len(losses) == len(padded.log_reward):  # padded steps outnumber trajectories
                return self.descent.gradient(losses.mean())
            return self.descent.gradient(losses.where(padded.is_step, 0).sum() / padded.offsets[-1])

        return self._graphs.call(gradient, list(given.values()), key=paths.longest)

    def _score(self, paths: Paths, is_zero: Tensor | None) -> Batch:
        """In a tree, an object of reward 0 that is rarer than the floor is not pulled back up."""
        batch = self.policy.batch(paths)
        if is_zero is None:
            return batch
        surplus = (log_weights(batch) - batch.log_z).detach().clamp(min=0)
        return replace(batch, log_reward=batch.log_reward - is_zero * surplus)

    @torch.no_grad()
    def _set_offsets(self, paths: Paths, is_zero: Tensor | None) -> None:
        """Start log Z at its importance-sampling estimate, and the flows at a typical reward.

        Flows that start near log Z instead teach the policy to stop early.
        """
        log_w = log_weights(self.policy.batch(paths))
        log_z = log_w.logsumexp(dim=0) - math.log(len(log_w))
        self.policy.log_z_offset.copy_(log_z - self.policy.log_z)
        self.policy.log_flow_offset.copy_(paths.log_reward.mean())

    @torch.no_grad()
    def _keep_log_z_near(self, paths: Paths, is_zero: Tensor | None) -> None:
        """With steep rewards, log Z rises faster than gradient steps can follow.

        All residuals then have one sign and say nothing about the policy. This moves log Z to
        within a nat of the upper half of the log weights, and does nothing near the optimum.
        """
        batch = self._score(paths, is_zero)
        gap = log_weights(batch) - batch.log_z
        self.policy.log_z_offset += (gap.median() - 1).clamp(min=0) + (gap.max() + 1).clamp(max=0)
