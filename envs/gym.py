"""Any environment, seen as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from .edges import follow
from .env import Array, Env
from .reward import Scorer


class GymEnv(gymnasium.Env[Array, np.integer[Any]]):
    """One trajectory at a time. The last action stops, and pays the object's reward R.

    `info["action_mask"]` suits `action_space.sample(mask)`. An action that it rules out changes
    nothing, pays 0 and sets `info["invalid_action"]`.
    """

    def __init__(self, env: Env) -> None:
        self.env, self._scorer, self._state = env, Scorer(env), env.start()[None]
        features = env.features(self._state)[0]
        self.action_space = spaces.Discrete(len(self.action_masks()))
        if features.dtype.kind in "iu":
            self.observation_space = spaces.MultiDiscrete(np.full(len(features), env.levels))
        else:
            bound = np.finfo(np.float32).max
            self.observation_space = spaces.Box(-bound, bound, features.shape, np.float32)

    def action_masks(self) -> Array:
        """The allowed actions, under the name that masked RL libraries look for."""
        return np.asarray(self.env.forward_mask(self._state)[0])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.env.start()[None]
        return self._observe()

    def step(self, action: np.integer[Any]) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        mask = self.action_masks()
        allowed = bool(0 <= action < len(mask) and mask[action])
        stops, reward = allowed and bool(action == len(mask) - 1), 0.0
        if allowed and not stops:
            self._state, _ = follow(self.env, self._state, np.array([action]))
        observation, info = self._observe()
        info["invalid_action"] = not allowed
        if stops:
            log_reward = float(self.env.log_target(self._scorer(self._state))[0])
            reward = float(np.exp(log_reward))
            info |= {"object": self.env.to_objects(self._state)[0], "log_reward": log_reward}
        return observation, reward, stops, False, info

    def _observe(self) -> tuple[Array, dict[str, Any]]:
        observation = self.env.features(self._state)[0].astype(self.observation_space.dtype)
        return observation, {"action_mask": self.action_masks().astype(np.int8)}


def register(env_type: type[Env]) -> None:
    """Let `gymnasium.make("headrace/<ClassName>-v0", **settings)` build this environment."""

    def make(**settings: Any) -> GymEnv:
        return GymEnv(env_type(**settings))

    gymnasium.register(f"headrace/{env_type.__name__}-v0", entry_point=make)
