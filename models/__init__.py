"""Networks, and the batch types that they read."""

from .batch import Batch
from .block import Block
from .mlp import MLP
from .policy import Policy, masked_log_softmax

__all__ = ["MLP", "Batch", "Block", "Policy", "masked_log_softmax"]
