"""What users call: workflows, `run`, `resume` and `load`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import load, resume, run
    from .density.settings import ContrastiveDivergence, Likelihood
    from .embedded import embedded_ray
    from .gflownet.settings import GFlowNet
    from .jobs.job import Job
    from .jobs.submission import submit
    from .mcmc.settings import MCMC
    from .result import Result
    from .sweeps.api import sweep

__all__ = [
    "MCMC",
    "ContrastiveDivergence",
    "GFlowNet",
    "Job",
    "Likelihood",
    "Result",
    "embedded_ray",
    "load",
    "resume",
    "run",
    "submit",
    "sweep",
]

_MODULES = {
    "GFlowNet": "gflownet.settings",
    "Likelihood": "density.settings",
    "ContrastiveDivergence": "density.settings",
    "MCMC": "mcmc.settings",
    "Job": "jobs.job",
    "submit": "jobs.submission",
    "Result": "result",
    "embedded_ray": "embedded",
    "sweep": "sweeps.api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `headrace --help` does not wait for PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES.get(name, 'api')}", __name__), name)


def __dir__() -> list[str]:
    return __all__
