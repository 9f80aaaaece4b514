"""GFlowNet objectives: pure functions from a `Batch` to unreduced losses.

Each penalises a residual, log(forward flow) − log(backward flow). Where all residuals are zero,
the sampler draws x with probability R(x)/Z.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.batch import Batch

Penalty = Callable[[Tensor], Tensor]
Objective = Callable[[Batch], Tensor]


def squared(residual: Tensor) -> Tensor:
    """r², the penalty of the original papers."""
    return residual.square()


def huber(residual: Tensor) -> Tensor:
    """r²/2 for −5 ≤ r ≤ 1, and linear beyond, so that rewards near 0 do not swamp the rest.

    A negative residual marks something sampled too rarely. Its pull is capped later than that of
    something sampled too often, or the sampler would give up modes in order to avoid zeros.
    """
    slope = residual.detach().clamp(-5, 1)
    return slope * torch.sub(residual, slope, alpha=0.5)


def flow_matching(batch: Batch, penalty: Penalty = huber) -> Tensor:
    """Σ_p F(p → s′) = Σ_c F(s′ → c) at each state, and = R(x) at an object (Bengio et al. 2021).

    An edge's flow is F(s)·P_F(s′ | s), so the flow out of s′ is F(s′). Returns `[T]`.
    """
    assert batch.log_inflow is not None
    return penalty(batch.log_inflow - batch.next_log_flow)


def detailed_balance(batch: Batch, penalty: Penalty = huber) -> Tensor:
    """F(s)·P_F(s′ | s) = F(s′)·P_B(s | s′) on each edge (Bengio et al. 2023). Returns `[T]`."""
    return penalty(_edge_residual(batch))


def trajectory_balance(batch: Batch, penalty: Penalty = huber) -> Tensor:
    """Z·Π P_F = R(x)·Π P_B along each trajectory (Malkin et al. 2022). Returns `[B]`."""
    return penalty(batch.log_z - log_weights(batch))


def log_partition_variance(batch: Batch, penalty: Penalty = huber) -> Tensor:
    """Trajectory balance with the mean log weight for log Z (Richter et al. 2020).

    Under the squared penalty, its mean is the variance of the log weights. Returns `[B]`.
    """
    log_w = log_weights(batch)
    return penalty(batch.mean(log_w) - log_w)


def subtrajectory_balance(batch: Batch, penalty: Penalty = huber, decay: float = 0.5) -> Tensor:
    """F(s_i)·Π P_F = F(s_j)·Π P_B on each stretch, weighted decay^(j − i) (Madan et al. 2023).

    Returns `[T]`: the stretches that begin at each step, scaled so that the mean is the weighted
    mean over the batch. Stretches of relative weight below 10⁻⁴ are left out.
    """
    residual = _edge_residual(batch)
    span = batch.longest if decay >= 1 else min(batch.longest, 1 + int(math.log(1e-4, decay)))
    stretches = F.pad(residual, (0, span - 1)).unfold(0, span, 1).cumsum(dim=1)  # [T, span]
    index = torch.arange(len(residual), device=residual.device)
    remaining = batch.offsets[1:][batch.trajectory] - index
    weight = (index[:span] < remaining[:, None]) * decay ** index[:span]
    scale = batch.pooled(batch.offsets[-1]) / batch.pooled(weight.sum())
    return (weight * penalty(stretches)).sum(dim=1) * scale


def backward_agreement(batch: Batch, penalty: Penalty = huber) -> Tensor:
    """P_B(s | s′) = F(s → s′) / Σ_p F(p → s′), with the flows held fixed. Returns `[T]`.

    Flow matching has no use for P_B, but the estimates of log Z and `log_prob` do.
    """
    assert batch.log_inflow is not None
    return penalty((batch.log_flow + batch.log_pf - batch.log_inflow).detach() - batch.log_pb)


def log_weights(batch: Batch) -> Tensor:
    """log(R(x)·Π P_B / Π P_F), `[B]`: each trajectory's own estimate of log Z."""
    return batch.log_reward + batch.total(batch.log_pb - batch.log_pf)


def _edge_residual(batch: Batch) -> Tensor:
    return batch.log_flow + batch.log_pf - batch.next_log_flow - batch.log_pb


OBJECTIVES: dict[str, Callable[..., Tensor]] = {
    "fm": flow_matching,
    "db": detailed_balance,
    "tb": trajectory_balance,
    "variance": log_partition_variance,
    "subtb": subtrajectory_balance,
}
PENALTIES: dict[str, Penalty] = {"huber": huber, "squared": squared}
