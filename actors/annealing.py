"""Annealed importance sampling (Neal 2001), from q to the target and back."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..envs.env import Array
from .stepper import Stepper


def log_weights(stepper: Stepper, steps: Array, levels: int, draws: Array) -> tuple[Array, Array]:
    """Σ Δβ (log p − log q) along paths up from q, and along as many down from these draws' z.

    The mean of exp over the first is Z; the mean of exp(−·) over the second is 1/Z. `steps` holds
    each rung's step sizes. The `levels` are spaced like the rungs, or else closer at both ends.
    """
    tuning, (n, d) = stepper.tuning, draws.shape
    place = np.linspace(len(tuning.beta) - 1, 0, levels + 1)
    beta = np.interp(place, np.arange(len(tuning.beta)), tuning.beta)
    if len(tuning.beta) == 1:
        beta = np.sin(np.linspace(0, np.pi / 2, levels + 1)) ** 2
    reference = stepper.tensor(tuning.reference)
    if stepper.density.binary:
        from_q = (stepper.uniform(n, d) < reference.sigmoid()).to(reference)
    else:
        from_q = stepper.normal(n, d) * reference

    # Both directions share a batch: the first n rows go up while the others go down.
    betas = stepper.tensor(np.stack([beta, beta[::-1]])).T
    rungs = np.stack([place, place[::-1]], axis=1).round().astype(int)
    path = stepper.path(np.ones(2 * n))
    state = stepper.start(path, torch.cat([from_q, stepper.tensor(draws)]))
    total: Tensor = torch.zeros(2 * n, dtype=torch.float64, device=stepper.device)
    sizes = {}
    for level, (before, after) in enumerate(pairwise(betas), start=1):
        gap = (state.log_p - path.log_q(state.z)).nan_to_num(-torch.inf, -torch.inf, -torch.inf)
        total += (after - before).abs().repeat_interleave(n).clamp(min=1e-30) * gap
        if level < levels:
            if (pair := tuple(rungs[level])) not in sizes:
                sizes[pair] = stepper.tensor(steps[rungs[level]].repeat(n, axis=0))
            path = path._replace(beta=after.repeat_interleave(n))
            state, _ = stepper.step(path, state, sizes[pair])
    scale = tuning.scale
    volume = np.log(scale).sum() if scale.ndim == 1 else np.linalg.slogdet(scale)[1]
    up, down = total.numpy(force=True).reshape(2, n) + volume
    return up, down
