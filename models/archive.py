"""Nested dicts of arrays and plain values, as safetensors. Nothing is pickled."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

from ..envs import InputError
from ..envs.env import Array


def pack(tree: dict[str, Any]) -> bytes:
    """Arrays become tensors. The rest becomes JSON, in which `{"array": name}` stands for each."""
    arrays: dict[str, Array] = {}

    def stand_in(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name] = np.require(value, requirements="C")
            return {"array": name}
        if isinstance(value, dict):
            return {key: stand_in(inner, f"{name}/{key}") for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [stand_in(inner, f"{name}/{i}") for i, inner in enumerate(value)]
        return value

    arrays["tree.json"] = np.frombuffer(json.dumps(stand_in(tree, ""), default=repr).encode(), "u1")
    return safetensors.numpy.save(arrays)


def unpack(data: bytes, source: object) -> dict[str, Any]:
    """The inverse of `pack`. An error names the source."""
    try:
        arrays = safetensors.numpy.load(data)
        tree: dict[str, Any] = json.loads(
            arrays["tree.json"].tobytes(),
            object_hook=lambda d: arrays[d["array"]].copy() if d.keys() == {"array"} else d,
        )
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{source} is damaged: {error}") from None
    return tree
