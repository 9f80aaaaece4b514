"""Markov kernels over n chains at once.

Each is a pure function of a state and its random numbers: `noise` is standard normal, `u` is
uniform on [0, 1), and `step` broadcasts against `[n, d]`. It returns the next state and the log
acceptance ratio, which is NaN for a proposal at which the target is undefined.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .path import Path, State

Move = tuple[State, Tensor]
Call = Callable[..., Any]
"""Calls its first argument with the others, and may compile it."""


def eagerly(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def metropolis_test(log_ratio: Tensor, u: Tensor) -> Tensor:
    """True with probability min(1, ratio), and never for NaN.

    It uses 1 − u, since a float32 u is 0 once in 17 million, which would accept anything.
    """
    return (-u).log1p() <= log_ratio


def chance(log_ratio: Tensor) -> Tensor:
    """That the test passes."""
    return torch.where(log_ratio > -torch.inf, log_ratio.clamp(max=0).exp(), 0.0)


def metropolis_accept(
    path: Path, state: State, proposal: State, log_hastings: Tensor | float, u: Tensor
) -> Move:
    """Accept with probability min(1, π(x′) q(x | x′) / (π(x) q(x′ | x)))."""
    log_ratio = _log_ratio(path, state, proposal) + log_hastings
    return _choose(metropolis_test(log_ratio, u), proposal, state), log_ratio


def random_walk(path: Path, state: State, step: Tensor, noise: Tensor, u: Tensor) -> Move:
    """Propose x + step · noise (Metropolis et al. 1953)."""
    return metropolis_accept(path, state, path.at(state.z + step * noise), 0.0, u)


def langevin_proposal(path: Path, state: State, step: Tensor, noise: Tensor) -> Move:
    """x + ε ∇log p + √(2ε) · noise with ε = step² / 2, and its Hastings term."""
    there = path.gradient(state)
    proposal = path.at(state.z + step * (noise + step * there / 2))
    back = noise + step * (there + path.gradient(proposal)) / 2
    return proposal, (noise**2 - back**2).sum(dim=1) / 2


def mala(path: Path, state: State, step: Tensor, noise: Tensor, u: Tensor) -> Move:
    """The Metropolis-adjusted Langevin algorithm (Roberts and Tweedie 1996)."""
    return metropolis_accept(path, state, *langevin_proposal(path, state, step, noise), u)


def unadjusted_langevin(path: Path, state: State, step: Tensor, noise: Tensor, u: Tensor) -> Move:
    """Takes any proposal of finite density, so it is biased: N(0, 1) gets variance 1/(1 − ε/2)."""
    proposal, _ = langevin_proposal(path, state, step, noise)
    return metropolis_accept(path, state, proposal, torch.finfo(u.dtype).max / 2, u)


def leapfrog(path: Path, state: State, step: Tensor, momentum: Tensor) -> Move:
    """One step of Hamiltonian dynamics: the new state and momentum."""
    momentum = momentum + step / 2 * path.gradient(state)
    state = path.at(state.z + step * momentum)
    return state, momentum + step / 2 * path.gradient(state)


def hmc(
    path: Path,
    state: State,
    step: Tensor,
    noise: Tensor,
    u: Tensor,
    leaps: int,
    call: Call = eagerly,
    unroll: bool = False,
) -> Move:
    """Hamiltonian Monte Carlo (Duane et al. 1987).

    `leaps` varies, so `call` gets pieces of the trajectory. Unrolled, they are fewer and larger.
    """
    end, momentum, (threes, ones) = state, noise, divmod(leaps, 3) if unroll else (0, leaps)
    for piece in [_three_leaps] * threes + [leapfrog] * ones:
        end, momentum = call(piece, path, end, step, momentum)
    move: Move = call(_end_trajectory, path, state, end, noise, momentum, u)
    return move


def gibbs(path: Path, state: State, site: Tensor, u: Tensor) -> Move:
    """Redraw the binary variable that the mask `site` marks, given the rest."""
    flipped = path.at(torch.where(site, 1 - state.z, state.z))
    log_chance = torch.nn.functional.logsigmoid(_log_ratio(path, state, flipped))
    return _choose(metropolis_test(log_chance, u), flipped, state), log_chance


def block_gibbs(path: Path, state: State, blocks: Tensor, u: Tensor) -> Move:
    """Redraw each block of independent variables in turn. `blocks` holds masks; `u` is [n, d]."""
    z = state.z
    for block in blocks:
        log_odds = path.gradient(State(z, state.log_p, path.density.log_odds(z)))
        z = torch.where(block & (1 - u <= ((1 - 2 * z) * log_odds).sigmoid()), 1 - z, z)
    return path.at(z), torch.zeros_like(state.log_p)


def gibbs_with_gradients(path: Path, state: State, pick: Tensor, u: Tensor) -> Move:
    """Flip site i with probability ∝ exp((1 − 2xᵢ) ∂ᵢlog p / 2) (Grathwohl et al. 2021)."""

    def log_choice(at: State) -> Tensor:
        return ((1 - 2 * at.z) * path.gradient(at) / 2).log_softmax(dim=1)

    there = log_choice(state)
    totals = there.exp().cumsum(dim=1)
    index = (totals[:, :-1] <= pick[:, None] * totals[:, -1:]).sum(dim=1, keepdim=True)
    site = torch.arange(there.shape[1], device=index.device) == index
    proposal = path.at(torch.where(site, 1 - state.z, state.z))
    log_hastings = torch.where(site, log_choice(proposal) - there, 0.0).sum(dim=1)
    return metropolis_accept(path, state, proposal, log_hastings, u)


def swap(path: Path, state: State, partner: Tensor, u: Tensor) -> tuple[State, Tensor, Tensor]:
    """Let each row trade places with its partner at another β. Also returns each row's source."""
    assert path.beta is not None
    own, gap = torch.arange(len(u), device=u.device), state.log_p - path.log_q(state.z)
    log_ratio = (path.beta - path.beta[partner]) * (gap[partner] - gap)
    source = torch.where(metropolis_test(log_ratio, u)[own.minimum(partner)], partner, own)
    return State(*(part[source] for part in state)), log_ratio, source


def _three_leaps(path: Path, state: State, step: Tensor, momentum: Tensor) -> Move:
    for _ in range(3):
        state, momentum = leapfrog(path, state, step, momentum)
    return state, momentum


def _end_trajectory(
    path: Path, start: State, end: State, first: Tensor, last: Tensor, u: Tensor
) -> Move:
    return metropolis_accept(path, start, end, (first**2 - last**2).sum(dim=1) / 2, u)


def _log_ratio(path: Path, state: State, proposal: State) -> Tensor:
    change = path.log_prob(proposal) - path.log_prob(state)
    change = torch.where(proposal.log_p == -torch.inf, -torch.inf, change)
    return torch.where(proposal.log_p < torch.inf, change, torch.nan)


def _choose(accept: Tensor, proposal: State, state: State) -> State:
    rows = accept[:, None]
    return State(
        torch.where(rows, proposal.z, state.z),
        torch.where(accept, proposal.log_p, state.log_p),
        torch.where(rows, proposal.grad, state.grad),
    )
