"""Refuses a resume that would mix two different problems or models in one run."""

import math
from dataclasses import asdict
from typing import Any

from ..envs import Env, InputError, Shape
from ..envs.code import names_code
from .config import Config

FIXED = ("env", "objective", "backward", "hidden", "network", "optimizer")
FREE = {"table", "key", "score", "scale", "skip_blank", "batch_size", "gpus", "timeout", "on_error"}
"""Settings of an environment that may differ. What a table holds is compared by its digest."""


def identify(env: Env, shape: Shape) -> dict[str, Any]:
    """What a checkpoint records about its problem."""
    layout = {
        name: value for name, value in asdict(shape).items() if name not in ("depth", "log_states")
    }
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
    old, new = before.get("log_z"), now.get("log_z")
    if old is not None and new is not None and not math.isclose(old, new, abs_tol=1e-4):
        raise InputError(f"The reward has changed (log Z was {old:.4f}, and is {new:.4f}) {advice}")


def _flatten(config: Config, prefix: str = "") -> dict[str, Any]:
    """Dotted keys. Code is known by its name alone, so that a project can move."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif key not in FREE:
            flat[prefix + key] = value.rpartition(":")[2] if names_code(value) else value
    return flat
