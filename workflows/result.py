"""A trained run, opened from its folder."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..actors.rollout import in_chunks, log_ratios, roll_back, roll_out
from ..envs import Env, InputError, StateSpace, survey
from ..envs.env import Array
from ..envs.space import TooLargeError
from ..models import Policy
from ..models.paths import final_states
from ..models.weights import load_weights
from .continuity import identify, require_same_problem
from .exact import stop_probabilities
from .folder import RunFolder
from .gflownet import GFlowNet


class Result:
    """What `run`, `resume` and `load` return. Using it needs neither Ray nor the reward."""

    path: Path
    summary: dict[str, Any]
    """The contents of `summary.json`."""
    model: Policy
    """The averaged weights, on the CPU."""
    env: Env

    def __init__(self, folder: RunFolder, workflow: GFlowNet) -> None:
        checkpoint = folder.checkpoint()
        self._folder = RunFolder(folder.path.absolute())
        self.env, self._shape = workflow.env, survey(workflow.env)
        problem = checkpoint["problem"]
        require_same_problem(problem, identify(self.env, self._shape) | {"data": problem["data"]})
        self.path, self.summary = folder.path, folder.summary()
        self.model = workflow.policy(self._shape).eval()
        try:
            load_weights(self.model, checkpoint["trainer"]["learner"]["average"])
        except RuntimeError as error:
            raise InputError(f"This is not the network that {self.path} trained. {error}") from None

    def __repr__(self) -> str:
        shown = {k: self.summary.get(k) for k in ("steps", "tv", "log_z")}
        figures = (f", {k}={round(v, 4)}" for k, v in shown.items() if v is not None)
        return f"Result({str(self.path)!r}{''.join(figures)})"

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """The logged metrics, one dict for each row. `pandas.DataFrame` takes it as it is."""
        return self._folder.history()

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

    def _sample_states(self, n: int, seed: int | None) -> Iterator[Array]:
        if not isinstance(n, int | np.integer) or n < 0:
            raise InputError(f"The number of samples must be a whole number >= 0, not {n!r}.")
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
