"""What the one loop needs from each kind of workflow."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from ..actors.actor import Sampler
from ..actors.pace import Pace
from ..actors.trainer import Budget, Learner
from ..envs.settings import Settings

if TYPE_CHECKING:
    from .crew import Crew


class Workflow(Settings):
    """The settings of one kind of run."""

    fixed: ClassVar[tuple[str, ...]]
    """Those that a resumed run must share with the saved one."""


@dataclass(frozen=True)
class Needs:
    """What placement must know."""

    actor_gpus: float = 0.0
    many_actors: bool = False
    """Whether the default may be as many actors as there are CPUs."""
    elastic: bool = False
    """Whether actors may be added to a run that has begun."""
    chains: bool = False
    """Whether an actor's GPU is for its sampler. If not, it is for the reward."""
    sample_seconds: float = 0.0
    """How long one sample may rightly take, if that is known to be long."""
    light_learner: bool = False
    """Whether the learner does so little that it needs no CPU or GPU of its own."""
    lone_learner: int = 0
    """For a workflow without actors, the most CPUs that its learner can keep busy."""


class Roles(Protocol):
    """Builds a run's two ends wherever they are placed, so it must pickle."""

    @property
    def needs(self) -> Needs: ...

    def sampler(self, seed: np.random.SeedSequence, device: str) -> Sampler: ...

    def learner(self, seed: int, device: str) -> Learner: ...


@dataclass(frozen=True)
class Setup:
    """What a launch has decided."""

    pace: Pace
    budget: Budget
    chosen: dict[str, Any]
    """Shown at the start, and kept in the summary."""
    about: str | None = None
    evaluation_share: float = 0.03


@dataclass(frozen=True)
class Display:
    """Which metrics a workflow logs, beside the throughput and the pipeline's."""

    line: tuple[str, ...]
    """The terminal shows these."""
    others: tuple[str, ...]
    closing: str = "Evaluating the result, and estimating log Z."


class Supervisor(Protocol):
    """The driver's side of a run. Building one checks the problem, before anything starts."""

    name: str
    """Begins the name of a fresh folder."""
    display: Display
    roles: Roles
    problem: dict[str, Any]
    """Identifies the problem in each checkpoint."""
    one_thread: bool
    """Whether this process should keep to one PyTorch thread."""

    def require_same(self, problem: dict[str, Any]) -> None:
        """Refuse to resume a run of another problem."""

    def begin(self, crew: "Crew", saved: dict[str, Any] | None, summary: dict[str, Any]) -> Setup:
        """Wait for the crew and prepare it. The checkpoint `saved` is restored afterwards."""

    def during(self, preview: Any, step: int) -> dict[str, Any]:
        """Figures and pictures from what the learner offers for evaluation."""

    def is_done(self) -> bool:
        """Whether the last evaluation ends a run that was given no budget."""

    def standing(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """What the summary says at any checkpoint, beside the run's progress."""

    def final(
        self, crew: "Crew", checkpoint: dict[str, Any], summary: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The finished run's summary, and its pictures by name."""
