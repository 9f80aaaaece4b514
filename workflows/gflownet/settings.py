"""The GFlowNet workflow: its settings, their defaults, and the parts built from them."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import (
    Field,
    PlainValidator,
    model_validator,
)
from torch import Tensor

from ...actors.gflownet import GFlowNetSampler
from ...envs import InputError, Shape
from ...envs.code import BY_NAME, Code, named_or_code
from ...envs.settings import Widths, suggest
from ...learners import SOAP, objectives
from ...learners.gflownet import GFlowNetLearner
from ...learners.gradient import Descent
from ...learners.target import Target
from ...models import MLP, Batch, Policy
from ...models.paths import as_tensor
from ..workflow import Workflow
from .env_setting import EnvSetting

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "soap": SOAP,
    "adam": partial(torch.optim.Adam, fused=True),
}
WITH_FLOWS = ("fm", "db", "subtb")
LOG_Z_LR = 0.1
STEPS_PER_BATCH = 4096
SLOW_BATCH_SIZE = 64
SLOW_REPLAY = 32.0


ObjectiveSetting = Annotated[
    str | Callable[[Batch], Tensor],
    PlainValidator(partial(named_or_code, objectives.OBJECTIVES)),
    BY_NAME,
]
OptimizerSetting = Annotated[
    str | Callable[..., torch.optim.Optimizer],
    PlainValidator(partial(named_or_code, OPTIMIZERS)),
    BY_NAME,
]


class GFlowNet(Workflow):
    """Learn to sample an environment's objects in proportion to their reward."""

    fixed = ("env", "objective", "backward", "hidden", "network", "optimizer")

    env: EnvSetting
    """An `Env`. In YAML: its settings under `type: hypergrid`, `sequences` or `file.py:Class`."""
    objective: ObjectiveSetting | None = None
    """`fm`, `db`, `tb`, `variance`, `subtb`, or a function from a `Batch` to losses. By default
    `tb` where each object has one trajectory, and `subtb` where paths merge."""
    penalty: Literal["huber", "squared"] = "huber"
    """What a built-in objective applies to its residuals."""
    subtb_lambda: float = Field(default=0.5, gt=0, le=1)
    """`subtb` weights a stretch of k steps by this to the power k."""
    backward: Literal["learned", "uniform"] = "learned"
    """The backward policy."""
    hidden: Widths = (128, 128)
    """Widths of the default network's hidden layers."""
    precision: Literal["mixed", "float32"] = "mixed"
    """`mixed` trains the default network's hidden layers in bfloat16 on CPUs and GPUs that have it.
    The finished model always evaluates and samples in float32."""
    network: Code | None = None
    """Your own network: a function from a `Shape` to a module with named outputs."""
    optimizer: OptimizerSetting = "soap"
    """`soap`, `adam`, or a function from parameter groups to an optimiser."""
    lr: float | None = Field(default=None, gt=0)
    """A constant step size. By default it starts at 0.01, less for wide networks and your own,
    and falls as 1/√(1 + update/400); your own optimiser keeps its own."""
    batch_size: int | None = Field(default=None, ge=1, le=2**16)
    """Trajectories in an update. By default 16 to 512, for about 4,096 steps; at most 64 with a
    slow reward."""
    epsilon: float | None = Field(default=None, ge=0, le=1)
    """The chance that an actor's step is uniform. By default a tenth of the trajectories each draw
    their own from 0 to 1, and the rest have 0."""
    temperature: float = Field(default=1.0, gt=0)
    """Divides the actors' logits."""
    anneal_steps: int | None = Field(default=None, ge=0)
    """Updates over which the reward's power rises to 1, cut short at a third of the budget. By
    default 25 · ln(states), at most 1,000."""
    max_lag: int = Field(default=128, ge=0)
    """Without replay, the most updates between the weights that make a sample and its use."""
    replay: float | None = Field(default=None, ge=0)
    """The most replayed samples for each fresh one, used while fresh ones are lacking. By default
    0, or 32 with a slow reward."""
    exact: bool | None = None
    """Whether to score every object, for the exact TV and log Z. By default, only where the space
    is within the limits and that takes a few seconds; never with a `Reward`."""
    evaluate: Code | None = None
    """`evaluate(model, step)`, which may return a dict of numbers and pictures to log."""

    @model_validator(mode="after")
    def _batch_has_a_variance(self) -> Self:
        if self.objective == "variance" and self.batch_size == 1:
            raise InputError("The objective variance needs a batch_size of 2 or more.")
        return self

    def policy(self, shape: Shape, seed: int = 0, training: bool = False) -> Policy:
        """A new model on the CPU. The caller's random state is left alone."""
        mixed = training and self.precision == "mixed"
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = self.network(shape) if self.network else MLP(shape, self.hidden, mixed)
        if not isinstance(network, torch.nn.Module):
            raise InputError(f"network must return a torch.nn.Module, not {network!r:.80}.")
        return Policy(network, learn_backward=self.backward == "learned")

    def sampler(
        self, shape: Shape, seed: np.random.SeedSequence, device: str = "cpu"
    ) -> GFlowNetSampler:
        """What each actor runs."""

        def make_policy(training: bool) -> Policy:
            return self.policy(shape, training=training).to(device).eval()

        return GFlowNetSampler(self.env, shape, make_policy, seed, self.epsilon, self.temperature)

    def learner(self, shape: Shape, seed: int, device: str) -> GFlowNetLearner:
        """What the learner runs."""
        policy = self.policy(shape, seed, training=True).to(device)
        anneal_steps = self.anneal_steps
        if anneal_steps is None:
            anneal_steps = min(round(25 * shape.log_states), 1000)
        return GFlowNetLearner(
            env=self.env,
            policy=policy,
            objective=self._loss(shape),
            descent=self._descent(policy),
            target=Target(shape.log_states, anneal_steps),
            inflows=self.objective_kind(shape) == "fm" or hasattr(self.objective, "reads_inflow"),
            is_trajectory_balance=self.objective_kind(shape) == "tb",
            recorded=device.startswith("cuda") and not (self.network or callable(self.objective)),
        )

    def objective_kind(self, shape: Shape) -> str:
        """The name of the built-in objective in use, however it was given; or else `own`."""
        given = self.objective or ("tb" if shape.is_tree else "subtb")
        function = given.func if isinstance(given, partial) else given
        names = (name for name, known in objectives.OBJECTIVES.items() if function in (name, known))
        return next(names, "own")

    def batching(self, shape: Shape, slow: bool) -> tuple[int, float]:
        """The batch size and the replay ratio."""
        size = min(
            16 * math.ceil(STEPS_PER_BATCH / shape.depth / 16), SLOW_BATCH_SIZE if slow else 512
        )
        replay = SLOW_REPLAY * slow if self.replay is None else self.replay
        return self.batch_size or size, replay

    def check_outputs(self, policy: Policy, shape: Shape) -> None:
        """Explain what a user's network lacks."""
        states = np.repeat(self.env.start()[None], 2, axis=0)
        outputs = policy.eval()(as_tensor(self.env.features(states), policy.device))
        expected = {
            "forward": (2, shape.forward_actions),
            "backward": (2, shape.backward_actions),
            "log_flow": (2,),
        }
        needs_flow = self.objective_kind(shape) in WITH_FLOWS
        if not isinstance(outputs, Mapping):
            raise InputError(f"The network must return a dict with keys among {list(expected)}.")
        for name in ["forward", *["log_flow"] * needs_flow, *outputs]:
            if name not in expected:
                raise InputError(
                    f"The network's output {name!r} is unknown. {suggest(name, expected)}"
                )
            if (found := getattr(outputs.get(name), "shape", None)) != expected[name]:
                raise InputError(
                    f"For 2 states, the network's output {name!r} must have shape "
                    f"{expected[name]}, but it is {'missing' if found is None else tuple(found)}."
                    + (" The objectives tb and variance need none." if name == "log_flow" else "")
                )

    def _loss(self, shape: Shape) -> objectives.Objective:
        name, penalty = self.objective_kind(shape), objectives.PENALTIES[self.penalty]
        if callable(self.objective):
            objective = self.objective
        else:
            extra = {"decay": self.subtb_lambda} if name == "subtb" else {}
            objective = partial(objectives.OBJECTIVES[name], penalty=penalty, **extra)
        if name == "fm" and self.backward == "learned" and not shape.is_tree:
            return lambda batch: objective(batch) + objectives.backward_agreement(batch, penalty)
        return objective

    def _descent(self, policy: Policy) -> Descent:
        groups: list[dict[str, Any]] = [
            {"params": list(policy.network.parameters())},
            {"params": [policy.log_z], "lr": LOG_Z_LR},
        ]
        if self.lr:
            groups[0]["lr"] = self.lr
        if not isinstance(self.optimizer, str):
            return Descent(policy, self.optimizer(groups))
        first_lr = 3e-3 if self.network else 1e-2 * math.sqrt(128 / max([128, *self.hidden]))
        optimizer = OPTIMIZERS[self.optimizer](groups, lr=first_lr)
        return Descent(policy, optimizer, None if self.lr else lambda t: (1 + t / 400) ** -0.5)
