"""How a workflow is run: for how long, where, and how it is watched."""

import torch
from pydantic import Field, field_validator

from ..actors.trainer import Budget
from ..envs import InputError
from ..envs.settings import Settings

MAX_ACTORS = 512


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
    """Sampling actors; may exceed the CPUs. By default one for each CPU that the learner does not
    need, and at most 8 unless the reward is a `Reward`. 0 runs everything in this process,
    without Ray. `Likelihood` has none."""
    learners: int = Field(default=1, ge=1, le=1)
    """Learner actors. One is supported."""
    device: str = "auto"
    """The learner's PyTorch device; `auto` takes a GPU if there is one. For MCMC it is the chains'
    device with `actors=0`, and `auto` is the CPU."""
    address: str | None = None
    """A Ray cluster to join. By default the Ray that is already started, else an embedded one."""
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
    def timed(self) -> bool:
        """Whether decisions may follow measured time. If not, a seed repeats exactly."""
        return self.actors != 0 or self.steps is None

    def budget(self, default: Budget) -> Budget:
        return default if self.open_ended else Budget(self.steps, self.seconds)

    @field_validator("device", mode="before")
    @classmethod
    def _known_device(cls, given: object) -> str:
        try:
            return "auto" if given == "auto" else str(torch.device(str(given)))
        except RuntimeError:
            raise InputError(f"{given!r} is not a device; use auto, cpu or cuda") from None
