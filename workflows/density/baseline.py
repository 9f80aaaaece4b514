"""The simple model that a result is shown beside."""

import math

import numpy as np

from ...envs.data import Dataset
from ...envs.env import Array
from ...models.feed import dequantised, some_rows
from ...models.scaling import LEVELS

MOST_VALUES, MOST_CORRELATED = 2**23, 1024


def baseline(data: Dataset) -> tuple[str, Array]:
    """Its name, and its log-density at each test row in the user's units."""
    schema, rng = data.schema, np.random.default_rng(0)
    if schema.kind != "real":
        return "independent", _independent(data, 2 if schema.kind == "binary" else LEVELS)
    fitted = some_rows(data.train, MOST_VALUES // schema.dim)
    test, train = (dequantised(schema, rows, rng).numpy() for rows in (data.test, fitted))
    mean, sd = train.mean(axis=0), np.maximum(train.std(axis=0), 1e-6 * schema.scale)
    train, test, log_det = (train - mean) / sd, (test - mean) / sd, np.log(sd).sum()
    if schema.dim <= min(MOST_CORRELATED, len(train) // 2):
        variances, axes = np.linalg.eigh(train.T @ train / len(train))
        sds = np.sqrt(np.maximum(variances, 1e-12))
        test, log_det = test @ axes / sds, log_det + np.log(sds).sum()
    return "Gaussian", -(test**2 + math.log(2 * math.pi)).sum(axis=1) / 2 - log_det


def _independent(data: Dataset, levels: int) -> Array:
    """Each variable's histogram, drawn towards that of all as far as leaving one out suggests."""
    counts = np.stack([np.bincount(column, minlength=levels) for column in data.train.T])
    pooled, n = (counts.sum(axis=0) + 1) / (counts.sum() + levels), len(data.train)

    def left_out(rows: int) -> float:
        chance = (np.maximum(counts - 1, 0) + rows * pooled) / (n - 1 + rows)
        return float((counts * np.log(chance)).sum())

    rows = max((4**k for k in range(8)), key=left_out)
    log_p = np.log((counts + rows * pooled) / (n + rows))
    return sum((one[column] for one, column in zip(log_p, data.test.T, strict=True)), np.zeros(1))
