"""64-bit keys that tell states apart."""

import hashlib
from functools import cache

import numpy as np

from .env import Array


def state_keys(states: Array) -> Array:
    """A random linear hash of each row, uint64 `[n]`.

    It reads 16 bits at a time, so two given states collide with probability below 2⁻⁴⁸, and near
    2⁻⁶³ where their entries are small.
    """
    words = np.ascontiguousarray(states).view(np.uint8 if states.itemsize == 1 else np.uint16)
    keys: Array = words @ _multipliers(words.shape[1])
    return keys


def distinct(keys: Array) -> tuple[Array, Array]:
    """One position of each distinct key, in key order, and each key's rank among them."""
    order = np.argsort(keys)
    in_order = keys[order]
    first = np.ones(len(keys), dtype=bool)
    first[1:] = in_order[1:] != in_order[:-1]
    rank = np.empty(len(keys), dtype=np.int64)
    rank[order] = np.cumsum(first) - 1
    return order[first], rank


@cache
def _multipliers(width: int) -> Array:
    """Fixed for good, since checkpoints hold keys."""
    random = np.frombuffer(hashlib.shake_128(b"headrace").digest(8 * width), "<u8")
    return np.asarray(random | np.uint64(1))
