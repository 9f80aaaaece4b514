"""What an objective is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


def _alone(part: Tensor) -> Tensor:
    return part


@dataclass(frozen=True, eq=False)
class Batch:
    """B trajectories under the current weights, their T steps packed end to end.

    Step t goes from s to s′. A trajectory's last step arrives at its finished object.
    """

    log_pf: Tensor
    """`[T]` log P_F(s′ | s)."""
    log_pb: Tensor
    """`[T]` log P_B(s | s′), which is 0 for a stop."""
    log_flow: Tensor
    """`[T]` log F(s)."""
    log_reward: Tensor
    """`[B]` log R(x). Always finite: a reward of 0 is given a negligible floor."""
    log_z: Tensor
    """`[]` the learned log Z."""
    offsets: Tensor
    """`[B + 1]` trajectory i has the steps `offsets[i]:offsets[i + 1]`."""
    trajectory: Tensor
    """`[T]` the trajectory that each step belongs to."""
    longest: int
    """Steps in the longest trajectory."""
    log_inflow: Tensor | None = None
    """`[T]` log Σ F(p → s′) over all edges into s′. Built only for an objective that has the
    attribute `reads_inflow`, and for flow matching."""
    pooled: Callable[[Tensor], Tensor] = _alone
    """Sums a tensor over the learners, each of which holds a share of the batch. An objective
    needs it only for a figure of the whole batch."""

    def mean(self, values: Tensor) -> Tensor:
        """Over the whole batch, however many learners share it."""
        if self.pooled is _alone:
            return values.mean()
        sums = self.pooled(torch.stack([values.sum(), values.new_full((), values.numel())]))
        return sums[0] / sums[1]

    @cached_property
    def next_log_flow(self) -> Tensor:
        """`[T]` log F(s′), which is log R(x) at a trajectory's last step."""
        return self.log_flow.roll(-1).scatter(0, self.offsets[1:] - 1, self.log_reward)

    def total(self, per_step: Tensor) -> Tensor:
        """Sum `[T]` over each trajectory, giving `[B]`."""
        return per_step.new_zeros(len(self.log_reward)).index_add(0, self.trajectory, per_step)
