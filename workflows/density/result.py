"""A density that was learned from data, opened from its folder."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import torch
from torch import Tensor

from ...envs import InputError
from ...envs.env import Array
from ...envs.schema import Schema
from ...envs.table import Column
from ...learners.fitting import chunk_rows, in_chunks
from ...models.realnvp import Flow
from ...models.scaling import Scaled, Scaling
from ...models.weights import load_weights
from .. import datafiles
from ..config import Config
from ..folder import RunFolder
from ..result import Result, require_count
from .design import Design
from .sampling import ChainEnds, draw, log_density
from .settings import FromData

SAMPLED_VALUES = 4
"""Times the usual chunk: sampling has more fixed costs than scoring."""
UNSETTLED_NATS = 3.0


class DensityResult(Result):
    """Using it needs neither Ray nor the data."""

    headline = ("steps", "test_log_likelihood", "log_z")
    model: Scaled
    """The kept weights, on the CPU. It maps `[n, dim]` rows in the data's units to log p."""
    schema: Schema

    def __init__(self, folder: RunFolder, workflow: FromData) -> None:
        super().__init__(folder, workflow)
        checkpoint = folder.checkpoint()
        problem, learner = checkpoint["problem"], checkpoint["trainer"]["learner"]
        self.schema = Schema(**problem["schema"])
        network = Design(**problem["design"]).build(self.schema, workflow.model)
        self.model = Scaled(Scaling(self.schema, workflow.scale), network).eval()
        load_weights(self.model.scaling, problem["scaling"])
        try:
            load_weights(network, learner["kept"]["weights"])
        except RuntimeError as error:
            raise InputError(f"This is not the model that {self.path} trained. {error}") from None

    @staticmethod
    def settings_to_open(config: Config) -> Config:
        return {key: config[key] for key in ("workflow", "model", "scale")} | {"data": None}

    def sample(self, n: int, seed: int | None = None, **how: Any) -> Any:
        """`n` new rows: a DataFrame if the data had column names, else an array like the data."""
        none = np.empty((0, self.schema.dim))
        return self.schema.present(np.concatenate([none, *self._chunks(n, seed, **how)]))

    def log_prob(self, rows: Any) -> Array:
        """The log-density of each row in the data's units; for binary data, its log-probability.

        Columns are matched by name. `rows` may be anything that `data` may.
        """
        return self._log_prob(*self.schema.read(rows))

    def score(self, rows: Any) -> Array:
        """∇ₓ log p at each row, as `[n, dim]` in the order of `model`. It needs no Z."""
        if self.schema.kind == "binary":
            raise InputError("Binary data has no gradient. Compare rows with log_ratio.")

        @torch.enable_grad()
        def gradient(x: Tensor) -> Tensor:
            return torch.autograd.grad(self.model(x.requires_grad_()).sum(), x)[0]

        return np.asarray(in_chunks(gradient, self._points(self.schema.read(rows)[0])).numpy())

    def log_ratio(self, rows: Any, others: Any) -> Array:
        """log p(rows) − log p(others), row by row or against one row. It needs no Z."""
        first, second = (self._unnormalised(*self.schema.read(x)) for x in (rows, others))
        if len({len(first), len(second)} - {1}) > 1:
            raise InputError(f"{len(first)} rows cannot be compared with {len(second)}.")
        return np.asarray(first - second)

    def write_samples(self, file: TextIO, n: int, seed: int | None) -> None:
        datafiles.write_samples(file, self.schema, self._chunks(n, seed))

    def write_scores(self, file: TextIO, table: Path, columns: Sequence[Column]) -> None:
        if columns:
            raise InputError("This run finds its own columns by name, so leave --column out.")
        skip_blank = self._folder.config()["skip_blank"]
        datafiles.write_scores(file, self.schema, table, self._log_prob, skip_blank)

    def _chunks(self, n: int, seed: int | None, **how: Any) -> Iterator[Array]:
        require_count(n)
        rng, size = np.random.default_rng(seed), SAMPLED_VALUES * chunk_rows(self.schema.dim)
        sizes = (min(size, n - done) for done in range(0, n, size))
        drawn = (self._draw(size, int(rng.integers(2**63)), **how) for size in sizes)
        return (rows.clip(*self.model.scaling.limits.numpy()) for rows in drawn)

    def _draw(self, n: int, seed: int) -> Array:
        return draw(self.model, n, seed)

    def _log_prob(self, x: Array, possible: Array) -> Array:
        return self._unnormalised(x, possible)

    def _unnormalised(self, x: Array, possible: Array) -> Array:
        """A row so far out that float32 overflows has no density to speak of."""
        log_p = log_density(self.model, self._points(x))
        return np.where(possible & ~np.isnan(log_p), log_p, -np.inf)

    def _points(self, x: Array) -> Tensor:
        """All images get the same dequantising noise: the model has never seen one without any."""
        if self.schema.kind == "pixels":
            x = x + np.random.default_rng(0).uniform(-0.5, 0.5, self.schema.dim)
        return torch.from_numpy(x)

    def _figures(self, show: Callable[..., str]) -> dict[str, str]:
        summary = self.summary
        work = f"{show('steps', ',')} updates on {show('train_rows', ',')} rows"
        rows = {"Warning": summary["warning"]} if "warning" in summary else {}
        rows["Trained"] = f"{work} in {show('train_seconds', '.1f')} s"
        if summary["kept_step"] < summary["steps"]:
            rows["Kept"] = f"update {show('kept_step', ',')}, which suited the validation rows best"
        if summary["stopped_early"]:
            rows["Stopped"] = "early: validation stopped improving. early_stopping=false goes on"
        if summary["test_rows"]:
            figure = (
                f"{show('test_log_likelihood', '.3f')} ± {show('test_log_likelihood_se', '.3f')}"
            )
            rows["Test"] = f"log-likelihood {figure} nats a row, on {show('test_rows', ',')} rows"
            rows["Baseline"] = f"{show('baseline_log_likelihood', '.3f')} ({summary['baseline']})"
            if summary["baseline_log_likelihood"] > summary["test_log_likelihood"]:
                rows["Baseline"] += ", which the model has not beaten"
        if "bits_per_dim" in summary:
            figure = f"{show('bits_per_dim', '.3f')} ± {show('bits_per_dim_se', '.3f')}"
            rows["Bits/dim"] = f"{figure} (baseline {show('baseline_bits_per_dim', '.3f')})"
        return rows | {"Pictures": self._pictures()}

    def _next_command(self, path: str) -> str:
        return f"score {path} samples.csv"


class LikelihoodResult(DensityResult):
    """A normalised model. Its samples are independent."""

    def encode(self, rows: Any) -> Array:
        """A flow's standard normal z for each row, as `[n, dim]`. The finest scale comes first."""
        flow, x = self._flow(), self._points(self.schema.read(rows)[0])
        return np.asarray(in_chunks(lambda x: flow(self.model.scaling(x)[0].float())[0], x).numpy())

    def decode(self, z: Any) -> Any:
        """The inverse of `encode`, in the form that `sample` gives."""
        flow, z = self._flow(), np.atleast_2d(np.array(z, np.float32))
        if z.shape[1:] != (self.schema.dim,) or not np.isfinite(z).all():
            raise InputError(f"z must be finite, of shape [n, {self.schema.dim}], not {z.shape}.")
        x = in_chunks(lambda z: self.model.scaling.inverse(flow.inverse(z)), torch.from_numpy(z))
        return self.schema.present(x.numpy())

    def _flow(self) -> Flow:
        if not isinstance(self.model.network, Flow):
            raise InputError("Only realnvp and nice can encode and decode.")
        return self.model.network


class EnergyResult(DensityResult):
    """An energy model. `model` gives f, and `log_prob` subtracts the summary's `log_z`.

    `sample(n, steps=)` runs a chain for each sample, from where training's chains ended.
    """

    def __init__(self, folder: RunFolder, workflow: FromData) -> None:
        super().__init__(folder, workflow)
        self._ends = ChainEnds.of(folder.checkpoint())

    def _draw(self, n: int, seed: int, steps: int | None = None) -> Array:
        require_count(steps or 0, "steps")
        return self._ends.walk(self.model, n, seed, steps)

    def _log_prob(self, x: Array, possible: Array) -> Array:
        if self.summary.get("log_z") is None:
            raise InputError(
                f"{self.path} did not finish, so its log Z is unknown. Resume it, or compare rows "
                "with log_ratio."
            )
        return np.asarray(self._unnormalised(x, possible) - self.summary["log_z"])

    def _figures(self, show: Callable[..., str]) -> dict[str, str]:
        summary, rows = self.summary, super()._figures(show)
        log_z = f"{show('log_z')} (exact)"
        if "log_z_reverse" in summary:
            reverse = f"annealed in reverse, {show('log_z_reverse', '.2f')}"
            log_z = f"{show('log_z', '.2f')} ± {show('log_z_se', '.2f')}; {reverse}"
            if (gap := summary["log_z_reverse"] - summary["log_z"]) > UNSETTLED_NATS:
                log_z += f", so log-likelihoods may be {gap:.0f} nats too high"
        rolled = {"Rolled back": " ".join(summary["rollbacks"])} if summary["rollbacks"] else {}
        return rows | {"log Z": log_z} | rolled
