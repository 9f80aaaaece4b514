"""Trains torchgfn on the 20⁴ grid by detailed balance, with one trunk shared by its three heads."""

import torch
from gfn.estimators import DiscretePolicyEstimator, ScalarEstimator
from gfn.gflownet import DBGFlowNet
from gfn.gym import HyperGrid
from gfn.preprocessors import KHotPreprocessor
from gfn.utils.modules import MLP
from protocol import job, serve, states

torch.manual_seed(job["seed"])
env = HyperGrid(ndim=4, height=20, reward_fn_kwargs={"R0": 1e-3, "R1": 0.5, "R2": 2.0})
encoding = KHotPreprocessor(height=20, ndim=4)
forward = MLP(encoding.output_dim, 5, hidden_dim=256, n_hidden_layers=2)
backward, flow = (MLP(encoding.output_dim, n, trunk=forward.trunk) for n in (4, 1))
gflownet = DBGFlowNet(
    pf=DiscretePolicyEstimator(forward, 5, preprocessor=encoding),
    pb=DiscretePolicyEstimator(backward, 5, preprocessor=encoding, is_backward=True),
    logF=ScalarEstimator(flow, preprocessor=encoding),
)
optimizer = torch.optim.Adam(gflownet.parameters(), lr=1e-3, fused=True)


def train():
    transitions = 0
    for _ in range(job["stretch"]):
        with torch.no_grad():
            batch = gflownet.to_training_samples(gflownet.sample_trajectories(env, n=16))
        optimizer.zero_grad()
        gflownet.loss(env, batch).backward()
        optimizer.step()
        transitions += len(batch)
    return transitions


@torch.no_grad()
def logits():
    return gflownet.pf(env.States(torch.from_numpy(states))).numpy()


serve(train, logits, ["torchgfn"])
