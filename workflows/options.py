"""How a workflow is run: for how long, where, and how it is watched."""

import torch
from pydantic import Field, field_validator

from ..envs import InputError
from ..envs.settings import Settings

MAX_ACTORS = 512


class Options(Settings):
    """The keyword arguments of `run` and `resume`. In YAML they stand beside the workflow's."""

    steps: int | None = Field(default=None, ge=1)
    """Stop after this many updates, counted across resumes."""
    seconds: float | None = Field(default=None, gt=0)
    """Stop after this much training time, counted across resumes. With neither budget, a run
    stops after 60 s (10 minutes with a slow reward), or once its exact TV is at most 0.02."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Every random stream derives from it."""
    actors: int | None = Field(default=None, ge=0, le=MAX_ACTORS)
    """Sampling actors; may exceed the CPUs. By default one for each CPU but the learner's, and at
    most 8 unless the reward is a `Reward`. 0 runs everything in this process, without Ray."""
    learners: int = Field(default=1, ge=1, le=1)
    """Learner actors. One is supported."""
    device: str = "auto"
    """The learner's PyTorch device. `auto` takes a GPU if there is one."""
    address: str | None = None
    """A Ray cluster to join. By default the Ray that is already started, else an embedded one."""
    evaluate_every: int | None = Field(default=None, ge=1)
    """Updates between evaluations. By default, as often as 3% of the time allows."""
    checkpoint_seconds: float = Field(default=30.0, gt=0)
    """Training time between checkpoints."""
    quiet: bool = False
    """Print no progress."""

    @field_validator("device", mode="before")
    @classmethod
    def _known_device(cls, given: object) -> str:
        try:
            return "auto" if given == "auto" else str(torch.device(str(given)))
        except RuntimeError:
            raise InputError(f"{given!r} is not a device; use auto, cpu or cuda") from None
