"""Stored rows, shuffled, dequantised and scaled on their way to a network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..envs.env import Array
from ..envs.schema import Schema
from .scaling import Scaling


def dequantised(schema: Schema, rows: Array, rng: np.random.Generator) -> Tensor:
    """In the user's units, each value anywhere in the cell that it was rounded from."""
    noise = schema.step * (rng.random(rows.shape) - 0.5) if schema.step.any() else 0.0
    return torch.from_numpy(schema.shift + schema.scale * rows + noise)


@dataclass
class Feed:
    """Deals each row once in an epoch. The rows are only read, so processes can share them."""

    schema: Schema
    rows: Array
    scaling: Scaling
    rng: np.random.Generator
    device: str = "cpu"

    def __post_init__(self) -> None:
        self._order = np.empty(0, np.int32)

    def take(self, n: int) -> Tensor:
        """`[n, *shape]`, in float32."""
        while len(self._order) < n:
            epoch = np.arange(len(self.rows), dtype=np.int32)
            self.rng.shuffle(epoch)
            self._order = np.concatenate([self._order, epoch])
        index, self._order = self._order[:n], self._order[n:]
        return self.prepare(self.rows[index])[0]

    def prepare(self, rows: Array) -> tuple[Tensor, Tensor]:
        """Any stored rows as a network sees them, and the log-determinants of their scaling."""
        if self.schema.kind == "binary":
            y = torch.tensor(rows, device=self.device).unflatten(1, self.scaling.shape)
            return y.float(), torch.zeros(len(y))
        y, log_det = self.scaling(dequantised(self.schema, rows, self.rng))
        return y.to(self.device, torch.float32), log_det


def some_rows(rows: Array, most: int) -> Array:
    """Always the same ones."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
