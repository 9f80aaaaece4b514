"""A trained GFlowNet, opened from its folder."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TextIO

import numpy as np

from ...actors.rollout import in_chunks, log_ratios, roll_back, roll_out
from ...envs import Env, InputError, StateSpace, survey
from ...envs.env import Array
from ...envs.space import TooLargeError
from ...envs.table import Column
from ...models import Policy
from ...models.paths import final_states
from ...models.weights import load_weights
from ..config import Config
from ..folder import RunFolder
from ..result import Result, require_count
from .exact import stop_probabilities
from .identity import identify, require_same_problem
from .objects import read_objects, write_objects
from .settings import GFlowNet

FEW_EFFECTIVE_SAMPLES = 30


class GFlowNetResult(Result):
    """A trained sampler. Using it needs neither Ray nor the reward."""

    headline = ("steps", "tv", "log_z")
    model: Policy
    """The averaged weights, on the CPU."""
    env: Env

    def __init__(self, folder: RunFolder, workflow: GFlowNet) -> None:
        super().__init__(folder, workflow)
        checkpoint = folder.checkpoint()
        self.env, self._shape = workflow.env, survey(workflow.env)
        problem = checkpoint["problem"]
        require_same_problem(problem, identify(self.env, self._shape) | {"data": problem["data"]})
        self.model = workflow.policy(self._shape).eval()
        try:
            load_weights(self.model, checkpoint["trainer"]["learner"]["average"])
        except RuntimeError as error:
            raise InputError(f"This is not the network that {self.path} trained. {error}") from None

    @staticmethod
    def settings_to_open(config: Config) -> Config:
        needed = {key: config[key] for key in ("workflow", "env", "backward", "hidden", "network")}
        if config["env"]["type"] == "sequences":
            needed["env"] = {key: config["env"][key] for key in ("type", "alphabet", "length")}
            needed["env"]["reward"] = _reward_not_loaded
        return needed

    def sample(self, n: int, seed: int | None = None) -> Any:
        """`n` independent objects: a list of strings, an array of rows, or what the env makes."""
        none = self.env.start()[None][:0]
        return self.env.to_objects(np.concatenate([none, *self._sample_states(n, seed)]))

    def stream(self, n: int, seed: int | None = None) -> Iterator[Any]:
        """The same objects as `sample`, a few thousand at a time."""
        return map(self.env.to_objects, self._sample_states(n, seed))

    def log_prob(self, objects: Any, paths: int = 64, seed: int = 0) -> Array:
        """The log-probability that `sample` gives each object.

        It is exact if each object has one trajectory or the states can be enumerated. Otherwise it
        is the logarithm of an unbiased estimate, from `paths` backward trajectories for each.
        """
        if not len(objects):
            return np.empty(0)
        states = np.asarray(self.env.to_states(objects), dtype=self.env.start().dtype)
        if not self._shape.is_tree and self._exact:
            space, probabilities = self._exact
            index = space.index(states)
            with np.errstate(divide="ignore"):
                return np.asarray(np.log(np.where(index >= 0, probabilities[index], 0.0)))
        paths, rng = 1 if self._shape.is_tree else paths, np.random.default_rng(seed)
        finished = np.flatnonzero(self.env.forward_mask(states)[:, -1])
        log_p, done = np.full(len(states), -np.inf), 0
        for size in in_chunks(self._shape, len(finished) * paths):
            which = finished[np.arange(done, done := done + size) // paths]
            block = roll_back(self.env, self.model, states[which], rng)
            ratios = log_ratios(self.env, self._shape, self.model, block)
            reached = (block.rows["state"][block.offsets[:-1]] == self.env.start()).all(axis=1)
            np.logaddexp.at(log_p, which[reached], ratios[reached] - np.log(paths))
        return log_p

    def write_samples(self, file: TextIO, n: int, seed: int | None) -> None:
        write_objects(file, self.env, ((objects, {}) for objects in self.stream(n, seed)))

    def write_scores(self, file: TextIO, table: Path, columns: Sequence[Column]) -> None:
        objects = read_objects(table, self.env, self.sample(1), list(columns))
        log_prob = self.log_prob(objects)
        tidy = self.env.to_objects(self.env.to_states(objects))
        write_objects(file, self.env, [(tidy, {"log_prob": log_prob})])

    def _figures(self, show: Callable[..., str]) -> dict[str, str]:
        summary, work = (
            self.summary,
            f"{show('steps', ',')} updates on {show('samples', ',')} samples",
        )
        rows = {"Trained": f"{work} in {show('train_seconds', '.1f')} s"}
        log_z, mean_reward = f"{show('log_z')} ± {show('log_z_se')}", show("mean_reward", ".4g")
        if "tv" in summary:
            rows["Exact TV"] = show("tv")
            log_z += f" (exact {show('log_z_exact')})"
            mean_reward += f" (target {show('mean_reward_target', '.4g')})"
        elif summary["log_z_ess"] < FEW_EFFECTIVE_SAMPLES:
            log_z += f" (rough, and likely too low: {show('log_z_ess', '.0f')} effective samples)"
        best = [f"{one['object']} (log R {one['log_reward']:.3g})" for one in summary["best"][:3]]
        rows |= {
            "log Z": log_z,
            "Mean reward": mean_reward,
            "Distinct": f"{show('distinct', ',')} objects seen",
            "Best": ", ".join(best),
        }
        if summary["failed"]:
            rows["Failed"] = f"{show('failed', ',')} objects, listed in summary.json"
        return rows | {"Picture": self._pictures()}

    def _next_command(self, path: str) -> str:
        return f"score {path} samples.csv"

    def _sample_states(self, n: int, seed: int | None) -> Iterator[Array]:
        require_count(n)
        rng = np.random.default_rng(seed)
        return (
            final_states(roll_out(self.env, self.model, k, rng)) for k in in_chunks(self._shape, n)
        )

    @cached_property
    def _exact(self) -> tuple[StateSpace, Array] | None:
        try:
            space = StateSpace.of(self.env)
        except TooLargeError:
            return None
        return space, stop_probabilities(self.env, space, self.model)


def _reward_not_loaded(objects: Any) -> NoReturn:
    raise InputError("This run was loaded without its reward. Pass its workflow to load().")
