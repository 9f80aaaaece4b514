"""An MCMC run's draws, opened from its folder."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import numpy as np
import torch

from ...envs import InputError
from ...envs.density import InFloat64, validating
from ...envs.env import Array
from ...envs.params import by_name, column_names
from ...envs.points import is_allowed, read_points
from ...envs.table import Column, Table
from ...learners.draws import by_chain
from ..config import Config
from ..disk import replacing
from ..folder import RunFolder
from ..result import Result
from ..rows import as_text, write_rows
from .diagnostics import FIGURES, standard_error
from .settings import MCMC

if TYPE_CHECKING:
    import xarray

CHUNK_VALUES = 2**20
LISTED = 12


class Estimate(NamedTuple):
    mean: Any
    se: Any
    """The Monte Carlo standard error, which allows for autocorrelation."""


class MCMCResult(Result):
    """The draws and what follows from them. Only `log_prob` needs the target."""

    headline = ("converged", "rhat_max", "ess_min", "log_z")

    def __init__(self, folder: RunFolder, workflow: MCMC | None) -> None:
        super().__init__(folder, workflow)
        checkpoint, self._workflow = folder.checkpoint(), workflow
        self._problem, self._learner = checkpoint["problem"], checkpoint["trainer"]["learner"]
        self._shapes = {name: tuple(shape) for name, shape in self._problem["shapes"].items()}
        self.names = column_names(self._shapes)
        """Of the columns of `draws`."""

    @staticmethod
    def settings_to_open(config: Config) -> Config | None:
        built_in = isinstance(config["target"], dict)
        return {key: config[key] for key in ("workflow", "target")} if built_in else None

    @property
    def draws(self) -> Array:
        """[chain, draw, column]: the constrained values of all parameters, side by side."""
        return self._table[:, :, :-1]

    @property
    def posterior(self) -> dict[str, Array]:
        """[chain, draw, *shape] for each parameter. A plain vector is called `x`."""
        return by_name(self._shapes, self.draws)

    @property
    def log_density(self) -> Array:
        """[chain, draw]: the target at each draw, with the constraints' log-Jacobian."""
        return self._table[:, :, -1]

    def sample(self, n: int, seed: int | None = None) -> Any:
        """`n` of the draws, at random: as rows, or as a dict of arrays if there are `params`."""
        rows = self._choose(n, seed)
        return by_name(self._shapes, rows) if self._problem["named"] else rows

    def expectation(self, function: Callable[[Any], Any] | None = None) -> Estimate:
        """The mean of a function over the draws; by default, of the draws themselves.

        The function is given float64 tensors in the form that the target takes: a batch of rows,
        or one dict of parameters. It may return one value for each, or an array.
        """
        values = self.draws if function is None else self._map(function)
        columns = values.reshape(*values.shape[:2], -1)
        errors = [standard_error(columns[:, :, i]) for i in range(columns.shape[2])]
        mean = np.mean(values, axis=(0, 1), dtype=float)
        return Estimate(mean, np.reshape(errors, values.shape[2:])[()])

    def log_prob(self, points: Any) -> Array:
        """The target less the estimate of log Z, at points in the form that `sample` gives."""
        if self._workflow is None:
            raise InputError(
                f"Scoring needs the target of {self.path}. Pass its workflow to load(); or, if you "
                f"trust the code that it names, add{self._as_given.config_option()}."
            )
        if self.summary.get("log_z") is None:
            raise InputError(f"{self.path} has no estimate of log Z to normalise by.")
        density = replace(self._density, jacobian=False)
        columns = read_points(density, points, "points")
        inside = is_allowed(density, columns)
        log_p = torch.full((len(columns),), -torch.inf, dtype=torch.float64)
        with torch.no_grad():
            for rows in inside.nonzero()[:, 0].split(256) if inside.any() else ():
                log_p[rows] = density(density.layout.from_columns(columns[rows]))
        return np.asarray(log_p.numpy() - self.summary["log_z"])

    def to_arviz(self) -> Any:
        """What ArviZ's functions take: a `DataTree`, or before ArviZ 1 its own type."""
        import arviz

        tree = self._tree()
        return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file for `arviz.from_netcdf`."""
        if (path := Path(path).expanduser()).suffix.lower() in (".csv", ".tsv", ".txt", ".json"):
            raise InputError(f"{path} would be netCDF, so end it in .nc. For CSV, use sample.")
        with replacing(path) as partial:
            self._tree().to_netcdf(partial, engine="h5netcdf")

    def write_samples(self, file: TextIO, n: int, seed: int | None) -> None:
        write_rows(file, self.names, self._choose(n, seed))

    def write_scores(self, file: TextIO, table: Path, columns: Sequence[Column]) -> None:
        wanted = columns or [as_text(name) for name in self.names]
        source = Table(table, expected=wanted)
        rows = np.stack([source.numbers(source.find(c)[0]) for c in wanted], axis=1)
        if rows.shape[1] != len(self.names):
            raise InputError(f"A point has {len(self.names)} columns, not {rows.shape[1]}.")
        log_prob = self.log_prob(by_name(self._shapes, rows) if self._problem["named"] else rows)
        write_rows(file, [*self.names, "log_prob"], np.column_stack([rows, log_prob]))

    @cached_property
    def _density(self) -> Any:
        assert self._workflow
        return self._workflow.inspect("cpu")[0]

    @cached_property
    def _table(self) -> Array:
        if "draws" not in self._learner:
            raise InputError(f"{self.path} stopped during warm-up, so it has no draws. Resume it.")
        return np.ascontiguousarray(by_chain(self._learner.pop("draws")))

    def _tree(self) -> "xarray.DataTree":
        import xarray

        chains, draws, _ = self.draws.shape
        groups = {"posterior": self.posterior, "sample_stats": {"lp": self.log_density}}
        datasets = {}
        for group, arrays in groups.items():
            variables, coordinates = {}, {"chain": np.arange(chains), "draw": np.arange(draws)}
            for name, array in arrays.items():
                axes = {f"{name}_dim_{i}": np.arange(n) for i, n in enumerate(array.shape[2:])}
                variables[name] = ("chain", "draw", *axes), array
                coordinates |= axes
            datasets[group] = xarray.Dataset(
                variables, coordinates, {"inference_library": "headrace"}
            )
        return xarray.DataTree.from_dict(datasets)

    def _choose(self, n: int, seed: int | None) -> Array:
        chains, draws, _ = self.draws.shape
        if not isinstance(n, int | np.integer) or not 0 <= n <= chains * draws:
            raise InputError(
                f"{self.path} holds {chains * draws:,} draws, so it cannot give {n!r}."
            )
        chosen = np.random.default_rng(seed).choice(chains * draws, n, replace=False)
        return self.draws[np.divmod(chosen, draws)]

    def _map(self, function: Callable[[Any], Any]) -> Array:
        chains, draws, width = self.draws.shape
        rows, parts = self._table.reshape(chains * draws, -1)[:, :-1], []
        for chunk in np.array_split(rows, min(len(rows), 1 + len(rows) * width // CHUNK_VALUES)):
            x = torch.tensor(chunk, dtype=torch.float64)
            with torch.no_grad(), validating(False), InFloat64():
                named = self._problem["named"]
                values = torch.vmap(function)(by_name(self._shapes, x)) if named else function(x)
            parts.append(np.asarray(values, dtype=float))
            if parts[-1].shape[:1] != (len(x),):
                raise InputError(
                    f"For {len(x)} rows the function gave the shape {parts[-1].shape}."
                )
        return np.concatenate(parts).reshape(chains, draws, *parts[0].shape[1:])

    def _figures(self, show: Callable[..., str]) -> dict[str, str]:
        summary = self.summary
        rows = {} if summary["converged"] else {"WARNING": summary["warning"]}
        work = f"{show('steps', ',')} steps of {show('chains', ',')} chains"
        rows["Sampled"] = f"{work} in {show('train_seconds', '.1f')} s"
        if summary["temperatures"] > 1:
            rows["Sampled"] += f", with {summary['temperatures']} temperatures"
        if summary["compile_seconds"] >= 1:
            rows["Sampled"] += f", and {show('compile_seconds', '.0f')} s to compile"
        rows["Kept"] = f"{show('draws', ',')} draws of each chain (1 step in {show('thin', ',')})"
        rows["Worst"] = f"R-hat {show('rhat_max')}, {show('ess_min', ',.0f')} effective draws"
        if "log_z" in summary:
            exact = f" (exact {show('log_z_exact')})" if "log_z_exact" in summary else ""
            rows["log Z"] = f"{show('log_z')} ± {show('log_z_se')}{exact}"
        if summary["divergences"] or summary["nan_proposals"]:
            rows["Rejected"] = (
                f"{show('divergences', ',')} divergent, {show('nan_proposals', ',')} NaN"
            )
            rows["Rejected"] += f", of {show('samples', ',')} proposals"
        if "compile_error" in summary:
            rows["Uncompiled"] = summary["compile_error"]
        rows["Pictures"] = self._pictures()
        listed = LISTED + (len(self.names) == LISTED + 1)
        rows["\n" + " " * 12] = "".join(f"{figure:>11}" for figure in FIGURES)
        for name, figures in list(summary["parameters"].items())[:listed]:
            forms = zip(FIGURES, (".4g", ".4g", ".2g", ",.0f", ",.0f", ".3f"), strict=True)
            cells = (
                "" if figures[key] is None else format(figures[key], form) for key, form in forms
            )
            rows[name + " "] = "".join(f"{cell:>11}" for cell in cells)
        if (more := len(self.names) - listed) > 0:
            rows["…"] = f"{more:,} more in summary.json"
        return rows

    def _next_command(self, path: str) -> str:
        return f"export {path} -o draws.nc"
