"""Refuses a resume that would mix different settings in one run."""

from typing import Any

from ..envs import InputError
from ..envs.code import names_code
from .config import Config

FREE = {"table", "key", "score", "scale", "skip_blank", "batch_size", "gpus", "timeout", "on_error"}
"""Settings of `Sequences` that may differ. What a table holds is compared by its digest."""


def require_same_settings(fixed: tuple[str, ...], before: Config, now: Config) -> None:
    keys = ("workflow", *fixed) if before["workflow"] == now["workflow"] else ("workflow",)
    old, new = (_flatten({key: config.get(key) for key in keys}) for config in (before, now))
    if changed := [key for key in old if old[key] != new.get(key, old[key])]:
        listed = "; ".join(f"{key} was {old[key]!r} and is {new[key]!r}" for key in changed)
        raise InputError(f"These settings differ from the saved run's: {listed}.")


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
