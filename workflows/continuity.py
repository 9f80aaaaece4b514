"""Refuses a resume that would mix two different problems or models in one run."""

from typing import Any

import numpy as np

from ..envs import Env, InputError, Shape
from ..envs.code import names_code
from .config import Config

FIXED = ("env", "objective", "backward", "hidden", "network", "optimizer")
FREE = {"table", "key", "score", "scale", "skip_blank", "batch_size", "gpus", "timeout", "on_error"}
"""Settings of `Sequences` that may differ. What a table holds is compared by its digest."""


def identify(env: Env, shape: Shape) -> dict[str, Any]:
    """What a checkpoint records about its problem."""
    layout = [shape.features, shape.levels, shape.forward_actions, shape.backward_actions]
    return {"shape": layout, "data": env.fingerprint()}


def require_same_settings(before: Config, now: Config) -> None:
    old, new = (_flatten({key: config.get(key) for key in FIXED}) for config in (before, now))
    if changed := [key for key in old if old[key] != new.get(key, old[key])]:
        listed = "; ".join(f"{key} was {old[key]!r} and is {new[key]!r}" for key in changed)
        raise InputError(f"These settings differ from the saved run's: {listed}.")


def require_same_problem(before: dict[str, Any], now: dict[str, Any]) -> None:
    advice = "since the run was saved. Restore it, or start a new run."
    if before["shape"] != now["shape"]:
        raise InputError(f"The environment's actions or features have changed {advice}")
    if before["data"] != now["data"]:
        raise InputError(f"The table's data or scaling has changed {advice}")
    old, new = before.get("log_rewards"), now.get("log_rewards")
    if (
        old is not None
        and new is not None
        and (len(old) != len(new) or not np.allclose(old, new, atol=1e-4))
    ):
        raise InputError(f"The reward has changed {advice} If it is only noisy, set exact=false.")


def _flatten(config: Config, prefix: str = "") -> dict[str, Any]:
    """Dotted keys. Code is known by its name alone, so that a project can move."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value.rpartition(":")[2] if names_code(value) else value
    free = FREE if flat.get("env.type") == "sequences" else ()
    return {key: value for key, value in flat.items() if key.rpartition(".")[2] not in free}
