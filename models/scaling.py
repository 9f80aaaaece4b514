"""The fixed map from the user's units to those that a network likes. It computes in float64."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from ..envs.data import Dataset
from ..envs.env import Array
from ..envs.schema import Schema
from .realnvp import Chain

LEVELS = 256
QUANTILES = (0.0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1.0)
WIDTHS, STRAIGHT = (0.03, 0.1, 0.3, 1.0, 3.0), 30.0
"""Of a bend, in units of a column's spread."""
WORTH_BENDING = 0.02
"""In nats a row, beyond what chance would gain. Straight columns keep their linear relations."""
SMALLEST_REACH = 6.0
"""A sample may lie beyond the data by its whole range, or by this many spreads."""
FEW_LEVELS = 12
MARGINS = (0.05, 1e-2, 1e-4, 1e-6)


class Standardise(nn.Module):
    """y = (x − mean) / sd."""

    mean: Tensor
    sd: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim, dtype=torch.float64))
        self.register_buffer("sd", torch.ones(dim, dtype=torch.float64))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return (x - self.mean) / self.sd, -self.sd.log().sum().expand(len(x))

    def inverse(self, y: Tensor) -> Tensor:
        return self.mean + self.sd * y


class Asinh(nn.Module):
    """Straight near 0 and logarithmic beyond, which tames skew and heavy tails (Johnson 1949)."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.asinh(), -x.square().log1p().sum(dim=1) / 2

    def inverse(self, y: Tensor) -> Tensor:
        return y.sinh()


class Logit(nn.Module):
    """y = logit(α + (1 − 2α)(x + ½)/256), for pixels x that were dequantised by ±½."""

    margin: Tensor

    def __init__(self, margin: float = MARGINS[0]) -> None:
        super().__init__()
        self.register_buffer("margin", torch.tensor(margin, dtype=torch.float64))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        slope = (1 - 2 * self.margin) / LEVELS
        p = self.margin + slope * (x + 0.5)
        return p.logit(), (slope / (p * (1 - p))).log().sum(dim=1)

    def inverse(self, y: Tensor) -> Tensor:
        return (y.sigmoid() - self.margin) * LEVELS / (1 - 2 * self.margin) - 0.5


class Scaling(nn.Module):
    """From `[n, dim]` to `[n, *shape]`. It does nothing to binary data, or if not `wanted`."""

    plausible: Tensor
    """`[2, dim]`: a sample with a value outside these is not to be believed."""
    limits: Tensor
    """`[2, dim]`: a value outside these has leaked over an edge of its column."""

    def __init__(self, schema: Schema, wanted: bool = True) -> None:
        super().__init__()
        self.shape, dim = tuple(schema.shape), schema.dim
        layers: dict[str, Sequence[nn.Module]] = {
            "real": [Standardise(dim), Asinh(), Standardise(dim)],
            "pixels": [Logit(), Standardise(dim)],
        }
        self.layers = Chain(layers.get(schema.kind, []) if wanted else [])
        unbounded = torch.tensor([[-math.inf], [math.inf]], dtype=torch.float64)
        for name in ("plausible", "limits"):
            self.register_buffer(name, unbounded.repeat(1, dim))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, log_det = self.layers(x)
        return y.unflatten(1, self.shape), log_det

    def inverse(self, y: Tensor) -> Tensor:
        return self.layers.inverse(y.flatten(1).double())

    def fit(self, x: Tensor, data: Dataset) -> None:
        """Choose the map under which x, some of the data, is likeliest as independent Gaussians."""
        match list(self.layers):
            case [Standardise() as first, Asinh(), Standardise() as last]:
                first.mean, first.sd = _best_bends(x, torch.tensor(data.schema.scale))
                self.plausible, self.limits = map(torch.tensor, _bounds(data))
                y = first(x)[0].asinh()
                last.mean, last.sd = y.mean(dim=0), _sd(y)
            case [Logit() as logit, Standardise() as last]:
                logit.margin = max(map(Logit, MARGINS), key=lambda one: _fit(*one(x))).margin
                y = logit(x)[0]
                last.mean[:], last.sd[:] = y.mean(), y.std()  # alike, since convolutions share


class Scaled(nn.Module):
    """A model of scaled rows, as a model of `[n, dim]` rows in the user's units."""

    def __init__(self, scaling: Scaling, network: nn.Module) -> None:
        super().__init__()
        self.scaling, self.network = scaling, network

    def forward(self, x: Tensor) -> Tensor:
        """log p; for an energy model, up to log Z."""
        y, log_det = self.scaling(x.double())
        score = getattr(self.network, "log_prob", self.network)
        log_p: Tensor = score(y.to(next(self.network.parameters()).dtype)) + log_det
        return log_p


def _bounds(data: Dataset) -> tuple[Array, Array]:
    """A column of a few levels gets no others, and one without negative values gets none."""
    schema = data.schema
    low, high = (schema.shift + schema.scale * f(data.train, axis=0) for f in (np.min, np.max))
    reach = np.maximum(high - low, SMALLEST_REACH * schema.scale)
    few = high - low < FEW_LEVELS * schema.step
    floor = np.where(low > -1e-6 * (abs(schema.shift) + schema.scale), 0, -np.inf)
    limits = [np.where(few, low, floor), np.where(few, high, np.inf)]
    return np.stack([low - reach, high + reach]), np.stack(limits)


def _best_bends(x: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and width of each column's asinh."""

    def fit(centre: Tensor, width: Tensor) -> Tensor:
        z = (x - centre) / width
        return -(z.square().log1p().mean(dim=0) / 2 + (width * _sd(z.asinh())).log())

    centres = x.quantile(x.new_tensor(QUANTILES), dim=0)
    centre, width = x.median(dim=0).values, STRAIGHT * spread
    best = fit(centre, width) + WORTH_BENDING + 2 * math.log(len(x)) / len(x)
    for other, factor in product(centres, WIDTHS):
        better = (score := fit(other, factor * spread)) > best
        centre, width = other.where(better, centre), (factor * spread).where(better, width)
        best = score.where(better, best)
    return centre, width


def _fit(y: Tensor, log_det: Tensor) -> float:
    return float(log_det.mean() - _sd(y).log().sum())


def _sd(y: Tensor) -> Tensor:
    """1 for a column that does not vary among these rows."""
    sd = y.std(dim=0, correction=0)
    return sd.where(sd > 1e-12, 1.0)
