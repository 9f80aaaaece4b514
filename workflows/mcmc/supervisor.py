"""The driver's side of an MCMC run."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...actors.chains import ChainSampler
from ...actors.pace import Pace
from ...actors.trainer import Budget
from ...envs import HeadraceError, InputError, Target
from ...envs.density import Density
from ...envs.params import column_names
from ...envs.starts import find_starts
from ...learners.adapter import Adapter, Schedule, without_draws
from ...learners.agreement import arviz
from ...learners.draws import by_chain
from ...learners.warmup import Wishes
from ...models.chains import Tuning
from ..crew import Crew, local_device
from ..options import Options
from ..workflow import Display, Needs, Roles, Setup
from . import picture
from .diagnostics import FEWEST_DRAWS, diagnose, extremes
from .evidence import Evidence
from .settings import MCMC
from .verdict import doubts, verdict
from .width import rows_for_one

DEFAULT_SECONDS, ENOUGH_RHAT, ENOUGH_ESS = 300.0, 1.007, 10_000
"""With no budget a run stops at these, which put a mean's error near 1% of its deviation."""
SHORTEST_LIMIT = 2048
"""Trials in warm-up grow to the run's own steps, or to this if those are fewer."""
NEEDS = Needs(chains=True, light_learner=True, sample_seconds=900.0)
"""A sample is a round, which may have to compile first."""
LOOPED = "The target is called once for each chain, which is slow: vmap cannot batch {}"

DISPLAY = Display(
    line=("train_seconds", "warmup_steps", "steps", "rhat_max", "ess_min", "temperatures"),
    others=(
        *("acceptance", "divergences", "nan_proposals", "samples"),
        *("step_size", "calls_per_step", "round_trips"),
    ),
)


@dataclass(frozen=True)
class MCMCRoles:
    density: Density
    needs: Needs = NEEDS

    def sampler(self, seed: np.random.SeedSequence, device: str) -> ChainSampler:
        return ChainSampler(self.density.on(device), seed, device)

    def learner(self, seed: int, device: str) -> Adapter:
        return Adapter()


class MCMCSupervisor:
    display, one_thread = DISPLAY, True

    def __init__(self, workflow: MCMC, options: Options) -> None:
        self._workflow, self._options, self._done = workflow, options, False
        device = local_device(options.device, NEEDS) if options.actors == 0 else "cpu"
        self._density, points, self._init = workflow.inspect(device)
        target, layout = workflow.target, self._density.layout
        self._names, self._fixed = [*column_names(layout.shapes), "log p"], layout.fixed_columns()
        self.name = type(target).__name__.lower() if isinstance(target, Target) else "mcmc"
        self.roles: Roles = MCMCRoles(self._density)
        self.problem: dict[str, Any] = {
            "shapes": {name: list(shape) for name, shape in layout.shapes.items()},
            "named": self._density.named,
            "binary": self._density.binary,
            "points": points.numpy(),
            "log_p": self._density(points).numpy(force=True),
        }
        self._require_room(workflow.chains or 1)

    def require_same(self, problem: dict[str, Any]) -> None:
        same = list(problem["shapes"].items()) == list(self.problem["shapes"].items())
        if same:
            log_p = self._density(torch.tensor(problem["points"])).numpy(force=True)
            same = np.allclose(
                log_p, problem["log_p"], 1e-9 if self._density.precise else 1e-5, 1e-4
            )
        if not same:
            raise InputError(
                "The target or its data has changed since the run was saved. Restore it, or start "
                "a new run."
            )

    def begin(self, crew: Crew, saved: dict[str, Any] | None, summary: dict[str, Any]) -> Setup:
        workflow, options = self._workflow, self._options
        budget, earlier = options.budget(Budget(seconds=DEFAULT_SECONDS)), 0.0
        jobs = max(1, min(crew.size, workflow.chains or crew.size))
        timed, points = options.timed or bool(options.seconds), torch.tensor(self.problem["points"])
        self._rows, lean_rows = rows_for_one(self._density, points, workflow.max_mb / jobs, timed)
        if saved:
            trainer = saved["trainer"]
            jobs = min(jobs, len(trainer["learner"]["warmup"]["chains"]["z"]))
            earlier = trainer["progress"]["train_seconds"]
            if summary.get("converged") is False and (budget.seconds or math.inf) > 1.5 * earlier:
                _reopen_if_hurried(trainer)
        self._require_room(workflow.chains or jobs * self._rows)
        wishes = Wishes(
            kernel=workflow.kernel_name,
            mass=workflow.mass or ("identity" if workflow.step_size else "auto"),
            **workflow.model_dump(
                include={"step_size", "leapfrogs", "temperatures", "dtype", "chains"}
            ),
            rows=jobs * self._rows,
            lean_rows=jobs * lean_rows,
            jobs=jobs,
            longest_trial=max(SHORTEST_LIMIT, budget.steps or math.inf),
        )
        schedule = Schedule(
            budget.steps,
            budget.seconds,
            earlier,
            options.open_ended,
            timed,
            workflow.compile,
            workflow.max_mb * 1e6,
            len(self._names),
        )
        generator = torch.Generator().manual_seed(options.seed)
        n = 1 if saved else max(wishes.rows, workflow.chains or 1)
        starts = find_starts(self._density, n, generator, self._init).numpy()
        arviz()  # imports it while the actors start
        crew.prepare_learners("begin", wishes, schedule, starts)
        crew.ready()
        return Setup(
            Pace.in_rounds(jobs, crew.size),
            budget,
            {"kernel": wishes.kernel, "dim": self._density.layout.dim},
            LOOPED.format(why) if (why := self._density.why_looped) else None,
            evaluation_share=0.2 if options.open_ended else 0.03,
        )

    def during(self, preview: dict[str, Any], step: int) -> dict[str, Any]:
        """From a thinned share of the draws, so the ESS may be well below that of all."""
        self._done = False
        if not preview or (draws := preview["draws"]).shape[1] < FEWEST_DRAWS:
            return {}
        table, n = diagnose(draws, self._fixed, self._density.binary), draws[:, :, 0].size
        figures = extremes(table, n)
        enough = min(ENOUGH_ESS, n / 3) if preview["full"] else ENOUGH_ESS
        self._done = not doubts(table, self._names, preview["connected"])
        self._done &= figures["rhat_max"] < ENOUGH_RHAT and figures["ess_min"] >= enough
        return figures

    def is_done(self) -> bool:
        return self._options.open_ended and self._done

    def standing(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        learner = checkpoint["trainer"]["learner"]
        warmup, totals = learner["warmup"], learner["totals"]
        tuning, moves = Tuning(**warmup["tuning"]), totals.get("moves")
        standing = {
            "chains": len(warmup["chains"]["z"]),
            "draws": len(learner.get("draws", ())),
            "thin": learner.get("thin", 1),
            "warmup_steps": totals["warmup_steps"],
            "acceptance": moves and totals["accepted"] / moves,
            "divergences": totals.get("diverged", 0),
            "nan_proposals": totals.get("nan", 0),
            "temperatures": len(tuning.beta),
            "round_trips": int(warmup["trips"]),
            "dtype": tuning.dtype,
            "compile_seconds": totals["compile_seconds"],
        }
        if not self._density.binary:
            identity = tuning.scale.ndim == 1 and (tuning.scale == 1).all()
            standing["mass"] = (
                "identity" if identity else ("diagonal", "dense")[tuning.scale.ndim - 1]
            )
        if tuning.kernel == "hmc":
            standing["leapfrogs"] = tuning.calls_per_step()
        if isinstance(target := self._workflow.target, Target):
            standing["log_z_exact"] = target.log_z
        return standing

    def final(
        self, crew: Crew, checkpoint: dict[str, Any], summary: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        learner, density = checkpoint["trainer"]["learner"], self._density
        if not summary["draws"]:
            raise HeadraceError("Time ran out before the first draw. Allow more seconds.")
        draws = by_chain(learner["draws"])
        table = diagnose(draws, self._fixed, density.binary)
        warning = verdict(table, self._names, learner, density)
        first: dict[str, Any] = (
            {"converged": False, "warning": warning} if warning else {"converged": True}
        )
        summary = first | summary | extremes(table, draws[:, :, 0].size)

        if self._workflow.log_z and summary["kernel"] != "ula":
            rng = np.random.default_rng([self._options.seed, summary["updates"]])
            evidence = Evidence(crew.actors, density.layout, learner, self._rows // 2, rng)
            summary |= evidence.estimate(summary["ess_min"])
        obstacle = crew.actors[0].submit("ask", "obstacle")()
        summary["compiled"] = learner["totals"]["compiled"] > 0 and not obstacle
        summary |= {"compile_error": obstacle} if obstacle else {}
        summary["parameters"] = {
            name: {
                figure: float(values[i]) for figure, values in table.items() if figure != "strays"
            }
            for i, name in enumerate(self._names[:-1])
        }
        shown = picture.choose(table, self._fixed)
        return summary, {
            "trace": picture.trace(draws, self._names, shown, summary["thin"]),
            "pairs": picture.pairs(draws, self._names, shown),
        }

    def _require_room(self, chains: int) -> None:
        needed = 2 * FEWEST_DRAWS * chains * len(self._names) * 8 / 1e6
        if needed > self._workflow.max_mb:
            raise InputError(
                f"{2 * FEWEST_DRAWS} draws of {chains:,} chain(s) take {needed:.3g} MB, more than "
                f"max_mb={self._workflow.max_mb:g}. Raise that, or ask for fewer chains."
            )


def _reopen_if_hurried(trainer: dict[str, Any]) -> None:
    """If the budget cut warm-up short and the draws then failed, more of them would fail too."""
    learner = trainer["learner"]
    if learner["warmup"]["hurried"] or learner["warmup"]["dropped_dissent"]:
        learner.pop("draws", None)
        learner["totals"] = without_draws(learner["totals"])
        trainer["progress"] |= {"steps": 0, "samples": 0}
