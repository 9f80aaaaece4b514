"""Trains an MLP energy on 2-D points with torchebm, by persistent contrastive divergence."""

import torch
from timed import compiled, job, load, report, train
from torch import nn
from torchebm.core import BaseModel
from torchebm.losses import ContrastiveDivergence
from torchebm.samplers import LangevinDynamics


class Energy(BaseModel):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(2, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 1)
        )

    def forward(self, x):
        return self.net(x).squeeze(1)

    def gradient(self, x, model_kwargs=None):
        """The inherited one is the faster in eager mode, but it cannot be compiled."""
        if job["compile"]:
            return torch.func.grad(lambda x: self(x).sum())(x)
        return super().gradient(x, model_kwargs)


energy = Energy()
sampler = LangevinDynamics(energy, step_size=0.01)
sampler.sample = compiled(sampler.sample)
divergence = ContrastiveDivergence(energy, sampler, k_steps=20, persistent=True, init_steps=0)
report(train(energy, lambda x: divergence(x)[0], load("train")), "torchebm")
