"""Where chains begin."""

import torch
from torch import Tensor

from .density import Density
from .errors import InputError

NARROWEST, WIDEST, WIDEST_CONSTRAINED = 0.3, 100.0, 3.0
ATTEMPTS = 30


def scatter(density: Density, n: int, generator: torch.Generator, widest: float = WIDEST) -> Tensor:
    """Draws from the first reference q: Gaussians about 0 on many scales, or biased coins."""
    shape, level = (n, density.layout.dim), torch.rand(n, 1, generator=generator).double()
    if density.binary:
        return (torch.rand(shape, generator=generator) < level).double()
    limit = torch.where(density.layout.is_real(), widest, min(widest, WIDEST_CONSTRAINED))
    return torch.randn(shape, generator=generator) * NARROWEST * (limit / NARROWEST) ** level


def find_starts(
    density: Density,
    n: int,
    generator: torch.Generator,
    init: Tensor | None,
    widest: float = WIDEST,
) -> Tensor:
    """`n` points with a finite log-density. If there are few, they repeat."""
    found = []
    for attempt in range(ATTEMPTS if init is None else 1):
        x = scatter(density, max(n, 64), generator, widest) if init is None else init[:n]
        if attempt > 2 and not density.binary:  # the support may be positive, or the unit box
            x = (x, x.abs(), x.sigmoid())[attempt % 3]
        x = x[:n] if attempt == 0 else x
        with torch.no_grad():
            log_p = density(x)
        if init is not None and not log_p.isfinite().all():
            row = int(log_p.isfinite().int().argmin())
            raise InputError(f"The log-density at point {row + 1} of init is {log_p[row].item()}.")
        found.append(x[log_p.isfinite()])
        if sum(map(len, found)) >= n:
            break
    if not len(points := torch.cat(found)):
        values = ", ".join(sorted({str(value) for value in log_p.tolist()}))
        raise InputError(
            f"No finite starting point was found: the log-density is {values} at random points. "
            "Check the target and its data, pass init=, or declare constraints with params=."
        )
    return points[torch.arange(n) % len(points)]
