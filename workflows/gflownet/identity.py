"""Notices that an environment or its reward has changed since a run was saved."""

from typing import Any

import numpy as np

from ...envs import Env, InputError, Shape


def identify(env: Env, shape: Shape) -> dict[str, Any]:
    """What a checkpoint records about its problem."""
    layout = [shape.features, shape.levels, shape.forward_actions, shape.backward_actions]
    return {"shape": layout, "data": env.fingerprint()}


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
