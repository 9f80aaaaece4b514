"""A new objective: detailed balance, with the steps nearest the reward counted most."""

import torch

from headrace.envs import HyperGrid
from headrace.learners import huber
from headrace.workflows import GFlowNet, run


def terminal_weighted_balance(batch):
    residual = batch.log_flow + batch.log_pf - batch.next_log_flow - batch.log_pb
    step = torch.arange(len(residual), device=residual.device)
    steps_left = batch.offsets[1:][batch.trajectory] - step
    return huber(residual) * (1 + 4 / steps_left)


if __name__ == "__main__":
    workflow = GFlowNet(env=HyperGrid(dim=2, side=16), objective=terminal_weighted_balance)
    print(run(workflow, seconds=5))
