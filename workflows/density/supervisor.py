"""The driver's side of a run on data. It is all of `Likelihood`'s."""

import math
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np

from ...actors.pace import Pace
from ...actors.trainer import Budget, Progress
from ...envs import HeadraceError, InputError
from ...envs.env import Array
from ...learners.fitting import chunk_rows
from ...models.feed import dequantised, some_rows
from ...models.scaling import Scaled, Scaling
from ...models.weights import export, load_weights
from ..crew import Crew
from ..options import Options
from ..workflow import Display, Setup
from . import pictures
from .baseline import baseline
from .design import Design, check_own
from .roles import DataRoles, LikelihoodRoles
from .sampling import draw, log_density
from .settings import FromData

DEFAULT_SECONDS, DEFAULT_IMAGE_SECONDS = 60.0, 300.0
SCALING_VALUES, SCALING_ROWS = 2**19, (256, 8192)
PICTURE_SHARE = 0.01
FAIR_TRIAL = 300
"""Updates after which a model should have matched the baseline."""


class DataSupervisor:
    display = Display(
        line=("step", "train_seconds", "samples", "validation_log_likelihood"),
        others=("loss",),
        closing="Evaluating the result.",
    )
    roles_type: ClassVar[Any] = LikelihoodRoles
    roles: Any
    advice = "It may need more rows or a larger budget, or the test rows may hold a wild value."

    def __init__(self, workflow: FromData, options: Options) -> None:
        data = workflow.read()
        schema = data.schema
        design = Design.choose(workflow, schema, len(data.train), options.seed)
        fitted = some_rows(data.train, int(np.clip(SCALING_VALUES // schema.dim, *SCALING_ROWS)))
        self._rows = dequantised(schema, fitted, np.random.default_rng(0))
        scaling = Scaling(schema, workflow.scale)
        scaling.fit(self._rows, data)
        seconds = DEFAULT_IMAGE_SECONDS if pictures.as_images(schema) else DEFAULT_SECONDS
        self._options, self._budget = options, options.budget(Budget(seconds=seconds))
        bare = workflow.model_copy(update=dict.fromkeys(("data", "validation", "test")))
        automatic = None if options.timed and design.gains_by_compiling(schema) else False
        compile = automatic if workflow.compile is None else workflow.compile
        self.roles = self.roles_type(bare, data, scaling, design, self._compiles(compile))
        self._model = Scaled(scaling, self.roles.network().eval())
        if design.model == "own":
            check_own(self._model.network, self.roles.held(fitted[:3])[0], design.normalised)
        self.name = design.model
        self.one_thread = options.actors != 0 or self.roles.needs.lone_learner <= 1
        self.problem: dict[str, Any] = {
            "data": data.digest,
            "design": asdict(design),
            "schema": asdict(schema),
            "scaling": export(scaling.state_dict()),
        }

    def require_same(self, problem: dict[str, Any]) -> None:
        if problem["data"] != self.problem["data"]:
            raise InputError(
                "The data, or its split, differs from the saved run's. Start a new run."
            )
        for key, now in self.problem["design"].items():
            if (before := problem["design"][key]) != now:
                raise InputError(
                    f"The saved run's {key} was {before!r}, and cannot become {now!r}."
                )

    def begin(self, crew: Crew, saved: dict[str, Any] | None, summary: dict[str, Any]) -> Setup:
        crew.ready()
        roles: DataRoles = self.roles
        sizes = {"hidden": list(roles.design.hidden)} if roles.design.hidden else {}
        chosen = {"model": roles.design.model, **sizes, "batch_size": roles.batch_size}
        notes = "\n".join(roles.data.notes)
        return Setup(self._pace(crew), self._budget, chosen, notes, PICTURE_SHARE)

    def during(self, preview: Any, step: int) -> dict[str, Any]:
        load_weights(self._model.network, preview)
        return self._glance(lambda n: draw(self._model, n, seed=0))

    def is_done(self) -> bool:
        return False

    def standing(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        data, trainer = self.roles.data, checkpoint["trainer"]
        return {
            "train_rows": len(data.train),
            "validation_rows": len(data.validation),
            "test_rows": len(data.test),
            "kept_step": trainer["learner"]["kept"]["step"],
            "not_compiled": trainer["learner"]["not_compiled"],
            "notes": data.notes,
        }

    def final(
        self, crew: Crew, checkpoint: dict[str, Any], summary: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        kept, schema = checkpoint["trainer"]["learner"]["kept"], self.roles.data.schema
        load_weights(self._model.network, kept["weights"])
        if summary["validation_rows"]:
            summary["validation_log_likelihood"] = kept["score"]
        figures = pictures.final(self._model, schema, self._rows, lambda n: draw(self._model, n, 0))
        return self._tested(summary), figures

    def _compiles(self, asked: bool | None) -> bool | None:
        return asked

    def _pace(self, crew: Crew) -> Pace:
        return Pace.unfed(self.roles.batch_size, self._options.timed)

    def _glance(self, samples: pictures.Sampler) -> dict[str, Array]:
        return pictures.glance(self._model, self.roles.data.schema, self._rows, samples)

    def _tested(
        self, summary: dict[str, Any], log_z: float = 0.0, log_z_se: float = 0.0
    ) -> dict[str, Any]:
        """The summary with the figures of the test rows, which have chosen nothing."""
        data, rng = self.roles.data, np.random.default_rng(0)
        progress = Progress(summary["steps"], train_seconds=summary["train_seconds"])
        summary = summary | {"stopped_early": self._budget.spent(progress) < 1}
        if not (n := len(data.test)):
            return summary
        chunks = np.split(data.test, range(size := chunk_rows(data.schema.dim), n, size))
        rows = (dequantised(data.schema, chunk, rng) for chunk in chunks)
        log_p = np.concatenate([log_density(self._model, x) for x in rows]) - log_z
        if not np.isfinite(log_p).all():
            raise HeadraceError(
                f"The model's log-density is {log_p[~np.isfinite(log_p)][0]} at one of the test "
                "rows. Look for a wild value in the data, or check your own model."
            )
        name, simple = baseline(data)
        error = math.hypot(log_p.std(ddof=1) / math.sqrt(n), log_z_se) if n > 1 else math.inf
        summary |= {
            "test_log_likelihood": float(log_p.mean()),
            "test_log_likelihood_se": error,
            "baseline": name,
            "baseline_log_likelihood": float(simple.mean()),
        }
        shortfall = simple - log_p
        margin = 1 + 3 * math.hypot(shortfall.std() / math.sqrt(n), log_z_se)
        if summary["steps"] >= FAIR_TRIAL and shortfall.mean() > margin:
            summary["warning"] = (
                f"The model is {shortfall.mean():.1f} nats a row worse than the {name} baseline. "
                + self.advice
            )
        if data.schema.kind == "pixels":
            per_dim = 1 / (data.schema.dim * math.log(2))
            summary |= {
                "bits_per_dim": float(-log_p.mean() * per_dim),
                "bits_per_dim_se": error * per_dim,
                "baseline_bits_per_dim": float(-simple.mean() * per_dim),
            }
        return summary
