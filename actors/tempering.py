"""Parallel tempering's swaps, and the tallies from which the ladder is spaced."""

import torch
from torch import Tensor

from ..envs.env import Array
from . import kernels
from .path import Path, State
from .stepper import Stepper


class Ladder:
    """Even and odd pairs of rungs swap in turn, so states keep their way (Syed et al. 2022)."""

    def __init__(self, from_top: Tensor, chains: int) -> None:
        row = torch.arange(len(from_top), device=from_top.device)
        rung, top = row // chains, len(row) // chains - 1
        ups = [(rung + parity) % 2 == 0 for parity in (0, 1)]
        moves = [torch.where(up, rung < top, -(rung > 0).long()) for up in ups]
        self._partners = [row + chains * move for move in moves]
        self._chains = chains
        self._ends = (rung == top).long() - (rung == 0).long()
        self._tally = [from_top, *(torch.zeros_like(from_top) for _ in range(3))]

    def swap(self, stepper: Stepper, path: Path, state: State, t: int) -> State:
        given = self._partners[t % 2], self._ends, *self._tally, stepper.uniform(len(state.z))
        swapped, *self._tally = stepper.call(_swap_and_tally, path, state, *given)
        return State(*swapped)

    @property
    def from_top(self) -> Tensor:
        return self._tally[0]

    def trips(self) -> float:
        return self._tally[1].sum().item()

    def refusal(self) -> Array:
        """For each pair of rungs, the swaps refused and the swaps tried."""
        *_, swaps, refusals = self._tally
        return (
            torch.stack([refusals, swaps])
            .view(2, -1, self._chains)
            .sum(dim=2)[:, :-1]
            .numpy(force=True)
        )


def _swap_and_tally(
    path: Path,
    state: State,
    partner: Tensor,
    ends: Tensor,
    from_top: Tensor,
    trips: Tensor,
    swaps: Tensor,
    refusals: Tensor,
    u: Tensor,
) -> tuple[State, Tensor, Tensor, Tensor, Tensor]:
    """A trip is a state's arrival from the top. Swaps are counted at the colder rung."""
    state, log_ratio, source = kernels.swap(path, state, partner, u)
    from_top, tried = from_top[source], partner > torch.arange(len(u), device=u.device)
    trips, refusals = (
        trips + from_top * (ends < 0),
        refusals + tried * (1 - kernels.chance(log_ratio)),
    )
    return state, (from_top + ends).clamp(0, 1), trips, swaps + tried, refusals
