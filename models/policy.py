"""A GFlowNet's forward policy, backward policy and flows, around any network."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ..envs import Env
from ..envs.env import Array
from .batch import Batch
from .paths import Paths, as_tensor


def masked_log_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Log-probabilities over the allowed actions of each row, and −inf for the others."""
    # Rows are short, and the CPU kernel vectorises only across the dimension that it keeps.
    return torch.where(mask.T, logits.T, -torch.inf).log_softmax(dim=0).T


class Policy(nn.Module):
    """The trained model of a GFlowNet.

    `network` maps features to a dict with `forward` logits `[n, forward actions]` and, where
    they are used, `backward` logits `[n, backward actions]` and `log_flow` `[n]`.
    """

    log_z_offset: Tensor
    log_flow_offset: Tensor
    """Added to what is learned, so that rewards of any size train alike."""

    def __init__(self, network: nn.Module, learn_backward: bool = True) -> None:
        super().__init__()
        self.network, self.learn_backward = network, learn_backward
        self.log_z = nn.Parameter(torch.zeros(()))
        self.register_buffer("log_z_offset", torch.zeros(()))
        self.register_buffer("log_flow_offset", torch.zeros(()))

    @property
    def device(self) -> torch.device:
        return self.log_z.device

    def forward(self, features: Tensor) -> Mapping[str, Tensor]:
        outputs: Mapping[str, Tensor] = self.network(features)
        return outputs

    @torch.no_grad()
    def logits(self, env: Env, states: Array, backward: bool = False) -> Tensor:
        """Unmasked logits at these states, on the CPU."""
        outputs = self(as_tensor(env.features(states), self.device))
        if backward and not self._learns_backward(outputs):
            return torch.zeros(env.backward_mask(states).shape)
        logits: Tensor = outputs["backward" if backward else "forward"]
        return logits.cpu()

    def probabilities(self, env: Env, states: Array) -> Array:
        """P_F at these states, float64 `[n, forward actions]`."""
        mask = env.forward_mask(states)
        p, choosing = mask.astype(np.float64), mask.sum(axis=1) > 1
        if choosing.any():
            logits = self.logits(env, states[choosing]).double()
            p[choosing] = masked_log_softmax(logits, torch.from_numpy(mask[choosing])).exp().numpy()
        return p

    def batch(self, paths: Paths) -> Batch:
        """Recompute the log-probabilities and flows of some trajectories, in one pass."""
        outputs = self(paths.features)
        edge_log_pf = masked_log_softmax(outputs["forward"], paths.forward_mask)
        log_pf = edge_log_pf.take(paths.forward_edge)
        if paths.backward_mask is None or paths.backward_edge is None:
            log_pb = torch.zeros_like(log_pf)
        else:
            logits = (
                outputs["backward"] if self._learns_backward(outputs) else log_pf.new_zeros(1, 1)
            )
            log_pb = masked_log_softmax(logits, paths.backward_mask).take(paths.backward_edge)
        if paths.padded:  # so that totals over trajectories leave the padding out
            is_step = paths.is_step
            log_pf, log_pb = log_pf * is_step, log_pb * is_step
        if "log_flow" in outputs:
            state_log_flow = outputs["log_flow"] + self.log_flow_offset
        else:
            state_log_flow = log_pf.new_full((len(paths.features),), torch.nan)
        log_inflow = None
        if paths.in_edges is not None and paths.in_mask is not None:
            edge_log_flow = (state_log_flow[:, None] + edge_log_pf).take(paths.in_edges)
            log_inflow = torch.where(paths.in_mask, edge_log_flow, -torch.inf).logsumexp(dim=1)
        return Batch(
            log_pf=log_pf,
            log_pb=log_pb,
            log_flow=state_log_flow.gather(0, paths.state),
            log_reward=paths.log_reward,
            log_z=self.log_z + self.log_z_offset,
            offsets=paths.offsets,
            trajectory=paths.trajectory,
            longest=paths.longest,
            log_inflow=log_inflow,
        )

    def _learns_backward(self, outputs: Mapping[str, Tensor]) -> bool:
        return self.learn_backward and "backward" in outputs
