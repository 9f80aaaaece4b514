"""The problems: environments and their rewards, and target densities."""

from .check import check_env
from .env import Env
from .errors import ConvergenceWarning, HeadraceError, InputError, RewardError
from .gym import GymEnv, register
from .hypergrid import HyperGrid
from .ising import Ising
from .reward import Reward
from .sequences import Sequences
from .space import StateSpace
from .survey import Shape, survey
from .targets import Funnel, GaussianMixture, ManyWell, Target

__all__ = [
    "BUILT_IN",
    "TARGETS",
    "ConvergenceWarning",
    "Env",
    "Funnel",
    "GaussianMixture",
    "GymEnv",
    "HeadraceError",
    "HyperGrid",
    "InputError",
    "Ising",
    "ManyWell",
    "Reward",
    "RewardError",
    "Sequences",
    "Shape",
    "StateSpace",
    "Target",
    "check_env",
    "survey",
]

BUILT_IN: dict[str, type[HyperGrid | Sequences]] = {"hypergrid": HyperGrid, "sequences": Sequences}
"""The environments that YAML names with `type:`."""
TARGETS: dict[str, type[Target]] = {
    "mixture": GaussianMixture,
    "funnel": Funnel,
    "manywell": ManyWell,
    "ising": Ising,
}
"""Likewise the targets."""

for _env_type in BUILT_IN.values():
    register(_env_type)
