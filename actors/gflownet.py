"""A GFlowNet's sampler: rolls out trajectories and scores their objects."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np

from ..envs import Env, Shape
from ..envs.env import Array
from ..envs.keys import distinct, state_keys
from ..envs.reward import Scorer
from ..models import Block, Policy
from ..models.paths import final_states
from ..models.weights import Weights, load_weights
from .rollout import in_chunks, log_ratios, roll_back, roll_out

SCOUTS = 0.1
"""By default this share of trajectories explores, each with its own ε drawn from 0 to 1."""
RARE, FROM_KNOWN = 0.1, 0.25
"""If an environment's known states are under a tenth of all, a quarter of samples end at them."""
SLOW_SECONDS = 2e-4
"""A reward that takes longer than this for each object starves the learner."""
PROBE_SIZES = (2, 16, 128)


@dataclass
class GFlowNetSampler:
    env: Env
    shape: Shape
    make_policy: Callable[[bool], Policy]
    """Builds the model: for training if given true, else as users will have it."""
    seed: np.random.SeedSequence
    epsilon: float | None
    temperature: float

    def __post_init__(self) -> None:
        self.policy = self.make_policy(True)
        self._rng, self._probe_rng, self._final_rng = map(np.random.default_rng, self.seed.spawn(3))
        self._scorer = Scorer(self.env)
        _ = self._scorer.function  # load the user's model now, not on the training clock

    def load(self, weights: Weights) -> None:
        load_weights(self.policy, weights)

    def sample(self, n: int) -> tuple[Block, list[dict[str, Any]]]:
        block = self._explore(n)
        log_scores, failures = self.score(final_states(block))
        block = block.with_items(log_score=log_scores)
        return block.select(~np.isnan(log_scores)) if failures else block, failures

    def score(self, states: Array) -> tuple[Array, list[dict[str, Any]]]:
        """Log scores, NaN for each failure that was skipped, and the records of those."""
        log_scores = self._scorer(states)
        failures, self._scorer.failures = self._scorer.failures, []
        return log_scores, failures

    def reward_seconds(self) -> float:
        """The reward's cost for each object, measured with few calls if it is high."""
        states = final_states(roll_out(self.env, self.policy, 512, self._probe_rng))
        unscored = cycle(distinct(state_keys(states))[0])  # the user's function may have a cache

        def timed(n: int) -> float:
            batch, began = states[list(islice(unscored, n))], time.perf_counter()
            self.score(batch)
            return time.perf_counter() - began

        if (seconds := timed(1)) > 10:  # a shorter first call may be mostly imports
            return seconds
        limit = SLOW_SECONDS * PROBE_SIZES[-1]
        for n in PROBE_SIZES:
            if limit < (seconds := timed(n)) < 10 * limit:
                seconds = min(seconds, timed(n))  # it may have been the machine
            if seconds > limit:
                break
        return seconds / n

    def evaluate(self, weights: Weights, n: int) -> tuple[Array, Array]:
        """log R and log(Π P_F / Π P_B) of `n` trajectories drawn without exploration."""
        policy = self.make_policy(False)
        load_weights(policy, weights)
        log_r, ratios = [], []
        for size in in_chunks(self.shape, n):
            block = roll_out(self.env, policy, size, self._final_rng)
            log_r.append(self.env.log_target(self.score(final_states(block))[0]))
            ratios.append(log_ratios(self.env, self.shape, policy, block))
        return np.concatenate(log_r), np.concatenate(ratios)

    def _explore(self, n: int) -> Block:
        env, policy, rng = self.env, self.policy, self._rng
        blocks, known = [], env.known_states()
        if known is not None and len(known) < RARE * math.exp(min(self.shape.log_states, 100)):
            chosen = rng.integers(len(known), size=rng.binomial(n, FROM_KNOWN))
            blocks += [roll_back(env, policy, known[chosen], rng)] if len(chosen) else []
        if left := n - sum(map(len, blocks)):
            scouts = np.where(rng.random(left) < SCOUTS, rng.random(left), 0.0)
            epsilon = scouts if self.epsilon is None else self.epsilon
            blocks.append(roll_out(env, policy, left, rng, epsilon, self.temperature))
        return Block.join(blocks).select(rng.permutation(n)) if blocks[1:] else blocks[0]
