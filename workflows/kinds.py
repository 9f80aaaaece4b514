"""The kinds of workflow, and their settings as the mapping that YAML holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..envs import BUILT_IN, TARGETS, InputError
from ..envs.settings import suggest
from .config import Config
from .density.energy import EnergySupervisor
from .density.result import EnergyResult, LikelihoodResult
from .density.settings import ENERGIES, ContrastiveDivergence, Likelihood
from .density.supervisor import DataSupervisor
from .gflownet.result import GFlowNetResult
from .gflownet.settings import GFlowNet
from .gflownet.supervisor import GFlowNetSupervisor
from .mcmc.result import MCMCResult
from .mcmc.settings import MCMC
from .mcmc.supervisor import MCMCSupervisor
from .options import Options
from .result import Result
from .workflow import Supervisor, Workflow


@dataclass(frozen=True)
class Kind:
    name: str
    workflow: type[Workflow]
    supervisor: Callable[[Any, Options], Supervisor]
    result: type[Result]
    problem: str
    """The setting that holds the problem. It tells the kind where `workflow` is left out."""
    built_in: dict[str, Any]


KINDS = {
    kind.name: kind
    for kind in (
        Kind("gflownet", GFlowNet, GFlowNetSupervisor, GFlowNetResult, "env", BUILT_IN),
        Kind("mcmc", MCMC, MCMCSupervisor, MCMCResult, "target", TARGETS),
        Kind("likelihood", Likelihood, DataSupervisor, LikelihoodResult, "data", {}),
        Kind("contrastive", ContrastiveDivergence, EnergySupervisor, EnergyResult, "data", {}),
    )
}


ELSEWHERE = {
    "out": "Use --out.",
    **dict.fromkeys(("sweep", "sweeps"), "A search goes under `sweep`, for headrace sweep."),
}


def kind_of(workflow: object) -> Kind:
    for kind in KINDS.values():
        if isinstance(workflow, kind.workflow):
            return kind
    raise InputError(
        f"Expected a workflow, such as GFlowNet(env=...) or MCMC(target=...), not {workflow!r:.80}."
    )


def kind_in(config: Config) -> Kind:
    implied = next((kind.name for kind in KINDS.values() if kind.problem in config), "gflownet")
    if implied == "likelihood" and config.get("model") in ENERGIES:
        implied = "contrastive"
    if (name := str(config.get("workflow", implied)).lower()) not in KINDS:
        raise InputError(f"There is no workflow {name!r}. {suggest(name, KINDS)}")
    return KINDS[name]


def parse(config: Config) -> tuple[Any, dict[str, Any]]:
    """The workflow, and the options of `run`. This imports any code that the settings name."""
    kind = kind_in(config)
    settings = {str(k): value for k, value in config.items() if k not in ("format", "workflow")}
    valid = [*kind.workflow.model_fields, *Options.model_fields]
    for key in settings.keys() - valid:
        inner = any(key in problem.model_fields for problem in kind.built_in.values())
        hint = f"Did you mean '{kind.problem}.{key}'?" if inner else suggest(key, valid)
        raise InputError(f"There is no setting {key!r}. {ELSEWHERE.get(key, hint)}")
    options = {key: settings.pop(key) for key in Options.model_fields if key in settings}
    Options(**options)  # before a table is read
    return kind.workflow(**settings), options


def describe(workflow: Workflow, options: Options) -> Config:
    """The inverse of `parse`, less what belongs to one launch only."""
    launch = options.model_dump(mode="json", exclude={"address", "quiet"})
    return {"workflow": kind_of(workflow).name, **workflow.model_dump(mode="json"), **launch}
