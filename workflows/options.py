"""How a workflow is run: for how long, where, and how it is watched."""

import sys
from typing import Annotated

import torch
from pydantic import AfterValidator, Field, NonNegativeFloat, field_validator

from ..actors.trainer import Budget
from ..envs import InputError
from ..envs.settings import Settings

MAX_ACTORS, MAX_LEARNERS = 512, 64


def _as_ray_names_them(given: dict[str, float]) -> dict[str, float]:
    usual = {"cpu": "CPU", "cpus": "CPU", "gpu": "GPU", "gpus": "GPU"}
    named = {usual.get(name.lower().removeprefix("num_"), name): n for name, n in given.items()}
    for name, n in named.items():
        if 0 < n < 1e-4 or (n > 1 and n % 1):
            raise InputError(f"{name}={n:g} is neither a whole number nor from 0.0001 to 1")
    return named


RayResources = Annotated[dict[str, NonNegativeFloat], AfterValidator(_as_ray_names_them)]


class Options(Settings):
    """The keyword arguments of `run` and `resume`. In YAML they stand beside the workflow's."""

    steps: int | None = Field(default=None, ge=1)
    """Stop after this many updates, or MCMC steps after warm-up, counted across resumes."""
    seconds: float | None = Field(default=None, gt=0)
    """Stop after this much training or sampling time, counted across resumes. With neither budget,
    a GFlowNet stops after 60 s (10 minutes with a slow reward), or once its exact TV is at most
    0.02; MCMC stops once it has converged, or after 5 minutes; a density gets 60 s, or 5 minutes
    for images."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Every random stream derives from it."""
    actors: int | None = Field(default=None, ge=0, le=MAX_ACTORS)
    """Sampling actors; may exceed the CPUs. By default one for each free CPU that the learners do
    not need, and at most 8 unless the reward is a `Reward`. 0 runs everything in this process,
    without Ray. `Likelihood` has none."""
    learners: int = Field(default=1, ge=1, le=MAX_LEARNERS)
    """Learners, among which each batch is divided. MCMC has one."""
    device: str = "auto"
    """The learners' PyTorch device; `auto` takes GPUs if enough are free. For MCMC it is the
    chains' device, and `auto` is the CPU unless `actor_resources` has a GPU."""
    actor_resources: RayResources = Field(default_factory=dict)
    """What each actor reserves, such as `{CPU: 2, GPU: 0.25, docking: 1}`. By default one CPU, or
    a share if the cluster can never have enough. Chains run on a GPU that is given here."""
    learner_resources: RayResources = Field(default_factory=dict)
    """The same for each learner. By default one CPU, and one GPU if its device is one."""
    address: str | None = None
    """A Ray cluster to join. By default the Ray that is already started, else an embedded one."""
    wait_seconds: float = Field(default=1800.0, gt=0)
    """How long to wait for a busy or growing cluster to find room for the learners and an actor."""
    hang_seconds: float | None = Field(default=None, gt=0)
    """An actor that takes this long over one block is replaced. By default 20 times the slowest
    block so far and at least 2 minutes, or an hour for the first."""
    max_restarts: int = Field(default=3, ge=0)
    """How often one actor, the store or the learners may be replaced within 10 minutes, or with no
    checkpoint between. One more loss ends the run."""
    evaluate_every: int | None = Field(default=None, ge=1)
    """Updates, or rounds of MCMC, between evaluations. By default, as often as 3% of the time
    allows."""
    checkpoint_seconds: float = Field(default=30.0, gt=0)
    """Training time between checkpoints."""
    quiet: bool = False
    """Print no progress."""

    @property
    def open_ended(self) -> bool:
        return self.steps is None and self.seconds is None

    @property
    def wants_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def timed(self) -> bool:
        """Whether decisions may follow measured time. If not, a seed repeats exactly."""
        return self.actors != 0 or self.steps is None

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text, file=sys.stderr, flush=True)

    def budget(self, default: Budget) -> Budget:
        return default if self.open_ended else Budget(self.steps, self.seconds)

    @field_validator("device", mode="before")
    @classmethod
    def _known_device(cls, given: object) -> str:
        try:
            return "auto" if given == "auto" else str(torch.device(str(given)))
        except RuntimeError:
            raise InputError(f"{given!r} is not a device; use auto, cpu or cuda") from None
