"""What a cluster has, has free, and could have."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..embedded import usable_cpus

Resources = dict[str, float]
"""By Ray's names: `CPU`, `GPU`, and any of the cluster's own."""

MOST_NODES = 1024
"""Of one type. More than any run can use."""
SETTLE_SECONDS = 1.0
"""Ray takes a moment to count what a finished run has given back."""


@dataclass(frozen=True)
class Capacity:
    """Each list has an entry for each node."""

    nodes: Sequence[Resources]
    free: Sequence[Resources]
    limit: Sequence[Resources]
    """The nodes once an autoscaler has added all that it may."""

    @classmethod
    def fixed(cls, *nodes: Resources) -> "Capacity":
        return cls(nodes, nodes, nodes)

    @classmethod
    def embedded(cls) -> "Capacity":
        """What an embedded Ray would have."""
        return cls.fixed({"CPU": usable_cpus(), "GPU": torch.cuda.device_count()})

    @classmethod
    def of_cluster(cls) -> "Capacity":
        """Of the Ray that this process has joined."""
        nodes = [*live_nodes().values()]
        until = time.monotonic() + SETTLE_SECONDS
        while time.monotonic() < until and total([*free_now().values()], "CPU") < total(
            nodes, "CPU"
        ):
            time.sleep(0.05)
        possible: list[Resources] = []
        for group in getattr(_state().get_cluster_config(), "node_group_configs", ()):
            count = MOST_NODES if group.max_count < 0 else min(group.max_count, MOST_NODES)
            possible += [dict(group.resources)] * count
        return cls(nodes, [*free_now().values()], possible or nodes)

    def __str__(self) -> str:
        """The nodes at their limit, for a message."""
        kinds = Counter(map(spelled, self.limit))
        return ", and ".join(f"{count} node(s) with {kind}" for kind, count in kinds.items())


def live_nodes() -> dict[str, Resources]:
    """By id."""
    return {node["NodeID"]: node["Resources"] for node in _state().node_table() if node["Alive"]}


def reserved(resources: Resources) -> Resources:
    return {name: n for name, n in resources.items() if n}


def free_now() -> dict[str, Resources]:
    """By the node's id."""
    return dict(_state().available_resources_per_node())


def total(nodes: Sequence[Resources], name: str) -> float:
    return sum(node.get(name, 0) for node in nodes)


def room(node: Resources, asked: Resources) -> float:
    """How many times a request fits on a node."""
    fits = (math.floor(node.get(name, 0) / n + 1e-9) for name, n in asked.items() if n)
    return min(fits, default=math.inf)


def spelled(resources: Resources) -> str:
    """Without those that Ray gives to every node."""
    hidden = ("memory", "object_store_memory", "node:")
    shown = sorted((name, n) for name, n in resources.items() if n and not name.startswith(hidden))
    return ", ".join(f"{name}={n:g}" for name, n in shown) or "no CPU"


def _state() -> Any:
    from ray._private.state import state  # a plan needs no Ray

    return state
