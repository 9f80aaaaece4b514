"""The problems: environments, their rewards, and the tables behind them."""

from .check import check_env
from .env import Env
from .errors import HeadraceError, InputError, RewardError
from .gym import GymEnv, register
from .hypergrid import HyperGrid
from .reward import Reward
from .sequences import Sequences
from .space import StateSpace
from .survey import Shape, survey

__all__ = [
    "BUILT_IN",
    "Env",
    "GymEnv",
    "HeadraceError",
    "HyperGrid",
    "InputError",
    "Reward",
    "RewardError",
    "Sequences",
    "Shape",
    "StateSpace",
    "check_env",
    "survey",
]

BUILT_IN: dict[str, type[HyperGrid | Sequences]] = {"hypergrid": HyperGrid, "sequences": Sequences}
"""The environments that YAML names with `type:`."""

for _env_type in BUILT_IN.values():
    register(_env_type)
