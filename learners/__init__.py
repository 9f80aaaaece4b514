"""Objectives, optimisers, and the learners that apply them."""

from .objectives import (
    detailed_balance,
    flow_matching,
    huber,
    log_partition_variance,
    log_weights,
    squared,
    subtrajectory_balance,
    trajectory_balance,
)
from .soap import SOAP

__all__ = [
    "SOAP",
    "detailed_balance",
    "flow_matching",
    "huber",
    "log_partition_variance",
    "log_weights",
    "squared",
    "subtrajectory_balance",
    "trajectory_balance",
]
