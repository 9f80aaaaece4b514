"""The driver's side of a GFlowNet run."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...actors.gflownet import GFlowNetSampler
from ...actors.pace import Pace
from ...actors.trainer import Budget
from ...envs import HeadraceError, Reward, Shape, check_env, survey
from ...learners.gflownet import GFlowNetLearner
from ...models.weights import Weights
from ..crew import Crew
from ..meter import as_array
from ..options import Options
from ..workflow import Display, Needs, Roles, Setup
from .evaluation import Evaluator
from .identity import identify, require_same_problem
from .settings import GFlowNet

DEFAULT_SECONDS, DEFAULT_SLOW_SECONDS, DEFAULT_TV = 60.0, 600.0, 0.02

DISPLAY = Display(
    line=("step", "train_seconds", "samples", "failed", "tv", "log_z_learned", "loss"),
    others=("mean_reward", "best_log_reward", "distinct", "replayed", "dropped", "scored"),
)


@dataclass(frozen=True)
class GFlowNetRoles:
    workflow: GFlowNet
    shape: Shape

    @property
    def needs(self) -> Needs:
        reward = self.workflow.env.scoring()[0]
        if not isinstance(reward, Reward):
            return Needs(elastic=True)
        seconds = reward.timeout or 0.0
        return Needs(reward.gpus, many_actors=True, elastic=True, sample_seconds=seconds)

    def sampler(self, seed: np.random.SeedSequence, device: str) -> GFlowNetSampler:
        return self.workflow.sampler(self.shape, seed, device)

    def learner(self, seed: int, device: str) -> GFlowNetLearner:
        return self.workflow.learner(self.shape, seed, device)


class GFlowNetSupervisor:
    display = DISPLAY

    def __init__(self, workflow: GFlowNet, options: Options) -> None:
        check_env(workflow.env, reward=False)
        self._workflow, self._options, shape = workflow, options, survey(workflow.env)
        self._evaluator = Evaluator(workflow, shape)
        self._figures: dict[str, Any] = {}
        self.name, self.problem = type(workflow.env).__name__.lower(), identify(workflow.env, shape)
        self.one_thread = options.actors != 0 or workflow.network is None
        # The hook is called by the driver only, so it may hold what cannot travel.
        self.roles: Roles = GFlowNetRoles(workflow.model_copy(update={"evaluate": None}), shape)

    def require_same(self, problem: dict[str, Any]) -> None:
        require_same_problem(problem, self.problem)

    def begin(self, crew: Crew, saved: dict[str, Any] | None, summary: dict[str, Any]) -> Setup:
        workflow, options, evaluator = self._workflow, self._options, self._evaluator
        evaluator.enumerate_states()  # while the actors start
        crew.ready()
        slow = evaluator.measure_reward(crew.actors, options.timed)
        self.problem["log_rewards"] = evaluator.exact and evaluator.exact.some_log_rewards()
        if saved:
            self.require_same(saved["problem"])
        batch_size, replay = workflow.batching(evaluator.shape, slow)
        objective = workflow.model_dump(include={"objective"})["objective"]
        return Setup(
            Pace(batch_size, workflow.max_lag, replay, crew.size, options.timed),
            options.budget(Budget(seconds=DEFAULT_SLOW_SECONDS if slow else DEFAULT_SECONDS)),
            {
                "objective": objective or workflow.objective_kind(evaluator.shape),
                "batch_size": batch_size,
                "replay": replay,
            },
            workflow.env.about(),
        )

    def during(self, preview: Weights, step: int) -> dict[str, Any]:
        self._figures = self._evaluator.during(preview, step)
        return self._figures

    def is_done(self) -> bool:
        return self._options.open_ended and self._figures.get("tv", math.inf) <= DEFAULT_TV

    def standing(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        trainer, store = checkpoint["trainer"], checkpoint["store"]
        found = self._evaluator.standing(trainer["learner"], trainer["progress"]["samples"])
        return {**trainer["progress"], **store["counts"], **found, "failures": store["failures"]}

    def final(
        self, crew: Crew, checkpoint: dict[str, Any], summary: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if not summary["best"]:
            raise HeadraceError(
                f"All {summary['samples']:,} samples had a reward of 0, so nothing was learned. "
                "Give near misses a small reward, to lead the sampler to the good objects."
            )
        weights = checkpoint["trainer"]["learner"]["average"]
        estimates, figure = self._evaluator.final(weights, crew.actors, summary["scored"])
        arrays = {name: as_array(value) for name, value in self._figures.items()}
        numbers = {
            name: a.item() for name, a in arrays.items() if a.size == 1 and a.dtype != object
        }
        long_lists = {name: summary.pop(name) for name in ("best", "failures")}
        return summary | numbers | estimates | long_lists, {"distribution": figure}
