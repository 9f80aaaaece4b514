"""How good a GFlowNet is: exactly where that is cheap, and always by importance sampling."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...actors.gflownet import SLOW_SECONDS
from ...actors.peer import Peer
from ...envs import InputError, Reward, Shape, StateSpace
from ...envs.env import Array
from ...envs.reward import plain
from ...envs.space import TooLargeError
from ...learners.tally import Tally
from ...models.paths import as_tensor
from ...models.weights import Weights, load_weights
from . import picture
from .exact import ExactTarget
from .settings import WITH_FLOWS, GFlowNet

ENUMERATION_SECONDS = 5.0
"""Every object is scored unasked only if that takes one actor less than this."""
OBJECTS_PER_CALL = 4096
SHARE_OF_CALLS = 0.05
MIN_SAMPLES, MAX_SAMPLES = 8, 20_000
FREE_STEPS = 500_000
"""What the final estimate may always roll out, if rewards are cheap enough to enumerate."""


def importance_estimate(log_w: Array) -> dict[str, float]:
    """log Z = log mean w, its standard error by the delta method, and Kish's effective size."""
    if len(log_w) < 2 or not np.isfinite(log_w).any():
        return {"log_z": math.nan, "log_z_se": math.nan, "log_z_ess": 0.0}
    w = np.exp(log_w - log_w.max())
    return {
        "log_z": float(log_w.max() + np.log(w.mean())),
        "log_z_se": float(w.std(ddof=1) / w.mean() / math.sqrt(len(w))),
        "log_z_ess": float(w.sum() ** 2 / np.square(w).sum()),
    }


class Evaluator:
    """Lives in the driver, with a copy of the averaged model. Rewards are left to the actors."""

    def __init__(self, workflow: GFlowNet, shape: Shape) -> None:
        self.workflow, self.env, self.shape = workflow, workflow.env, shape
        self.policy = workflow.policy(shape).eval()
        workflow.check_outputs(self.policy, shape)
        self.declared_slow = isinstance(self.env.scoring()[0], Reward)
        self.exact: ExactTarget | None = None
        self._space = StateSpace.of(self.env) if workflow.exact else None
        self._cheap = False

    def enumerate_states(self) -> None:
        """Find the states, if exact evaluation is still in question. It calls no reward."""
        if self.workflow.exact is None and not self.declared_slow:
            try:
                self._space = StateSpace.of(self.env)
            except TooLargeError:
                self._space = None

    def measure_reward(self, actors: Sequence[Peer], timed: bool) -> bool:
        """Whether to train as for a slow reward. Scores every object, if that is allowed."""
        if not timed and self._space is None:
            return self.declared_slow
        seconds: float = actors[0].submit("ask", "reward_seconds")()
        self._cheap = seconds <= SLOW_SECONDS
        if (space := self._space) is not None:
            quick = self._cheap and seconds * len(space.terminal) <= ENUMERATION_SECONDS
            if quick or self.workflow.exact:
                self.exact = self._score_all(space, actors)
        return not self._cheap if timed else self.declared_slow

    def during(self, weights: Weights, step: int) -> dict[str, Any]:
        """Figures and pictures that cost no reward call."""
        load_weights(self.policy, weights)
        figures: dict[str, Any] = {}
        if (log_z := self._learned_log_z()) is not None:
            figures["log_z_learned"] = log_z
        if self.exact:
            self._learned = self.exact.learned(self.policy)
            figures["tv"] = self.exact.total_variation(self._learned)
            figures["mean_reward"] = self.exact.mean_reward(self._learned)
        if self.workflow.evaluate:
            own = self.workflow.evaluate(self.policy, step)
            if not isinstance(own, dict | None):
                raise InputError(f"evaluate must return a dict or None, not {own!r:.80}.")
            figures |= {f"evaluate/{name}": value for name, value in (own or {}).items()}
        return figures

    def standing(self, learner_state: dict[str, Any], samples: int) -> dict[str, Any]:
        """What the summary says at any checkpoint."""
        tally = Tally(**learner_state["tally"])
        with np.errstate(over="ignore"):
            best = [
                {"object": plain(one), "reward": float(np.exp(log_r)), "log_reward": float(log_r)}
                for one, log_r in zip(
                    self.env.to_objects(tally.best_states) if len(tally.best_states) else [],
                    tally.best_log_rewards,
                    strict=True,
                )
            ]
        known = {}
        if self.exact:
            target_mean = self.exact.mean_reward(self.exact.probabilities)
            known = {"log_z_exact": self.exact.log_z, "mean_reward_target": target_mean}
        return known | {"distinct": min(tally.count(), samples), "best": best}

    def final(
        self, weights: Weights, actors: Sequence[Peer], scored: int
    ) -> tuple[dict[str, Any], Any]:
        """Estimates from new samples of the finished sampler, and a picture. Follows `during`."""
        free = FREE_STEPS // self.shape.depth if self.exact and self._cheap else 0
        share = max(free, int(SHARE_OF_CALLS * scored))
        n = max(MIN_SAMPLES, min(share, MAX_SAMPLES))
        sizes = map(len, np.array_split(np.arange(n), len(actors)))
        calls = [
            a.submit("ask", "evaluate", weights, k) for a, k in zip(actors, sizes, strict=True) if k
        ]
        log_r, log_ratio = map(np.concatenate, zip(*[call() for call in calls], strict=True))
        log_r, log_ratio = log_r[(ok := ~np.isnan(log_r))], log_ratio[ok]
        figures = importance_estimate(log_r - log_ratio) | {"log_z_samples": len(log_r)}
        if self.exact:
            return figures, picture.against_target(self.exact, self._learned)
        with np.errstate(over="ignore"):
            figures["mean_reward"] = float(np.exp(log_r).mean()) if len(log_r) else math.nan
        return figures, picture.against_reward(log_r, log_ratio, figures["log_z"])

    def _score_all(self, space: StateSpace, actors: Sequence[Peer]) -> ExactTarget | None:
        """In growing rounds, so that it can give up if the reward is slower than it looked."""
        states, log_scores = space.states[space.terminal], np.empty(0)
        patience = math.inf if self.workflow.exact else 2 * ENUMERATION_SECONDS
        began = time.perf_counter()
        while (done := len(log_scores)) < len(states):
            if time.perf_counter() - began > patience * max(done / len(states), 0.1):
                return None
            part = states[done : done + len(actors) * min(max(done, 256), OBJECTS_PER_CALL)]
            shares = zip(actors, np.array_split(part, len(actors)), strict=True)
            for call in [actor.submit("ask", "score", share) for actor, share in shares]:
                scores, failures = call()
                if failures:
                    raise InputError(
                        f"exact=True needs every reward, but one failed: {failures[0]}"
                    )
                log_scores = np.concatenate([log_scores, scores])
        log_rewards = self.env.log_target(log_scores)
        if not np.isfinite(log_rewards).any():
            raise InputError("Every object has a reward of 0, so there is nothing to sample.")
        return ExactTarget(self.env, space, log_rewards)

    def _learned_log_z(self) -> float | None:
        policy = self.policy
        if self.workflow.objective_kind(self.shape) in WITH_FLOWS:
            start = as_tensor(self.env.features(self.env.start()[None]), policy.device)
            return float((policy(start)["log_flow"] + policy.log_flow_offset).item())
        trained = policy.log_z.item() != 0
        return (policy.log_z + policy.log_z_offset).item() if trained else None
