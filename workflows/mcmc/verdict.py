"""Whether a run's draws can be trusted, and what to do if not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...envs.density import Density
from ...envs.env import Array
from ...learners.draws import by_chain
from .diagnostics import least_ess

MAX_RHAT, MIN_ESS = 1.01, 400
MAX_ROUNDING, MAX_AT_BOUNDS = 0.05, 0.002
CHECKED_VALUES = 2**18


def verdict(
    table: dict[str, Array], names: Sequence[str], learner: dict[str, Any], density: Density
) -> str | None:
    """A warning, unless all is well. `learner` is the adapter's final state."""
    found, warmup = doubts(table, names, learner["connected"]), learner["warmup"]
    if warmup["dropped_dissent"]:
        found.append("warm-up's many chains had not come to agree")
    if np.isnan(table["rhat"]).all() and len(warmup["tuning"]["beta"]) == 1:
        found.append("the chains never moved")
    advice = "Trust neither the draws nor log Z; resume it with a larger budget."
    if flaw := _rounding(by_chain(learner["draws"]), warmup["rounding"], density):
        found, advice = [flaw[0], *found], flaw[1]
    return f"Not converged: {'; '.join(found)}. {advice}" if found else None


def doubts(table: dict[str, Array], names: Sequence[str], connected: bool) -> list[str]:
    """Reasons not to trust the draws."""
    found, rhat, ess = [], table["rhat"], least_ess(table)
    if (rhat >= MAX_RHAT).any():
        worst = int(np.nanargmax(rhat))
        found.append(f"R-hat is {rhat[worst]:.3f} for {names[worst]} (it must be below {MAX_RHAT})")
    if (ess < MIN_ESS).any():
        worst = int(np.nanargmin(ess))
        found.append(f"{names[worst]} has {ess[worst]:.0f} effective draws (it needs {MIN_ESS})")
    if table["strays"].any():
        worst = int(table["strays"].argmax())
        found.append(
            f"{table['strays'][worst]:.0f} chain(s) sit apart from the rest in {names[worst]}"
        )
    if not connected:
        found.append("too few states have crossed the tempering ladder to weigh the modes")
    return found


def _rounding(draws: Array, float32_error: float, density: Density) -> tuple[str, str] | None:
    """A fault of precision, which no budget would mend, and its remedy."""
    chains, length, width = draws.shape
    at = np.linspace(0, chains * length - 1, min(chains * length, 1 + CHECKED_VALUES // width))
    some = torch.tensor(draws[np.divmod(at.astype(int), length)])
    if float32_error > MAX_ROUNDING and (draws.dtype == np.float32 or not density.precise):
        fault = f"in float32, log p is off by about {float32_error:.2g}"
        return fault, "Use float64, in dtype and in the target."
    if (size := some[:, -1].abs().median().item()) * np.finfo(float).eps > MAX_ROUNDING:
        return f"log p is about {size:.0e} in size, beyond float64", "Drop its constant terms."
    if (share := density.layout.at_bounds(some[:, :-1]).double().mean()) > MAX_AT_BOUNDS:
        fault = f"{share:.1%} of the draws are within rounding of a bound, which cuts off mass"
        return fault, "Write that parameter's density on an unconstrained scale."
    return None
