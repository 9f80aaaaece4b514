"""Annealed importance sampling (Neal 2001), from q to the target and back."""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..envs.env import Array
from ..models.energies import RBM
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
        beta = _rising(levels)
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


def rbm_log_weights(
    stepper: Stepper, rbm: RBM, log_odds: Array, levels: int, draws: Array
) -> tuple[Array, Array]:
    """The same for an RBM, through RBMs with weights βW (Salakhutdinov and Murray 2008).

    q has independent visible units with these log odds. The hidden ones are summed out.
    """
    (n, d), units = draws.shape, len(rbm.hidden_bias)
    b, q = rbm.visible_bias, stepper.tensor(log_odds)
    from_q, beta = (stepper.uniform(n, d) < q.sigmoid()).to(q), _rising(levels).tolist()
    log_z_q = F.softplus(q).sum().item() + units * np.log(2)
    found = []
    for v, betas, sign in ((from_q, beta, 1), (stepper.tensor(draws), beta[::-1], -1)):
        total = torch.zeros(n, dtype=torch.float64, device=stepper.device)
        for before, after in pairwise(betas):
            up = rbm.up(v)
            hidden = (F.softplus(after * up) - F.softplus(before * up)).sum(dim=1)
            total += hidden + (after - before) * (v @ (b - q))
            h = stepper.uniform(n, units).lt_((after * up).sigmoid_())
            v = stepper.uniform(n, d).lt_(q.lerp(rbm.down(h), after).sigmoid_())
        found.append(log_z_q + sign * total.numpy(force=True))
    return found[0], found[1]


def _rising(levels: int) -> Array:
    """From 0 to 1, and closer at both ends."""
    return np.asarray(np.sin(np.linspace(0, np.pi / 2, levels + 1)) ** 2)
