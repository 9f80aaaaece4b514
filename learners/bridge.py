"""log Z from the weights of annealing."""

import math

import numpy as np

from ..envs.env import Array

FEW_SHARED = 5


def bridge_estimate(up: Array, down: Array, ess: float = math.inf) -> tuple[float, float]:
    """Bennett's (1976) log Z and its standard error, from equally many log weights each way.

    It solves mean σ(up − log Z) = mean σ(log Z − down). Each term is bounded, so unlike the mean
    weight of one direction it cannot hide a heavy tail. The paths down start from draws of
    effective size `ess`.
    """
    from scipy.optimize import brentq
    from scipy.special import log_expit, logsumexp

    n, finite = len(up), np.concatenate([up[np.isfinite(up)], down[np.isfinite(down)]])
    if not (np.isfinite(up).any() and np.isfinite(down).any()):
        return math.nan, math.inf

    def imbalance(log_z: float) -> float:
        return float(logsumexp(log_expit(up - log_z)) - logsumexp(log_expit(log_z - down)))

    log_z = brentq(imbalance, finite.min() - 50, finite.max() + 50, maxiter=2000)
    logs = log_expit(up - log_z), log_expit(log_z - down)
    of_up, of_down = (np.exp(a - logsumexp(a)).var() * n * n for a in logs)
    error = math.sqrt(of_up / n + of_down * (1 / n + 1 / max(ess, 1)))
    if np.exp(logs[0]).sum() < FEW_SHARED:  # the truth is anywhere between the two directions
        error = max(error, abs(logsumexp(up) + logsumexp(-down) - 2 * math.log(n)) / 2)
    return float(log_z), float(error)


def importance_estimate(log_weights: Array) -> tuple[float, float]:
    """The logarithm of the mean weight, and its standard error."""
    weights = np.exp(log_weights - (peak := log_weights.max()))
    mean = weights.mean()
    return float(peak + np.log(mean)), float(weights.std() / mean / math.sqrt(len(weights)))
