"""A sweep's trials, and their figures over seeds."""

import csv
import io
import math
import shlex
import statistics
import textwrap
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ..api import load
from ..folder import RunFolder
from ..kinds import kind_of
from ..rows import as_text
from .folder import MEANS, TRIALS, SweepFolder
from .search import PLAIN
from .variants import Variant

if TYPE_CHECKING:
    import pandas as pd

BESIDE_HEADLINE = ("mean_reward", "validation_log_likelihood", "train_seconds")
STATUSES = ("finished", "unconverged", "failed", "interrupted", "waiting")
LISTED_FAILURES = 10

Row = dict[str, Any]


@dataclass
class Trial:
    """One seed of one point of the search."""

    name: str
    path: str
    """Its run folder."""
    seed: int
    variant: Variant = field(repr=False)
    summary: dict[str, Any] = field(default_factory=dict, repr=False)
    cause: str | None = None
    """Why it failed."""

    @property
    def settings(self) -> dict[str, Any]:
        """The values that the search gave it."""
        return {key: choice.value for key, choice in self.variant.point.items()}

    @property
    def done(self) -> bool:
        return self.summary.get("status") == "finished"

    @property
    def status(self) -> str:
        """One of `STATUSES`. `unconverged` is finished, but with a warning in its summary."""
        if self.done:
            return "unconverged" if self.summary.get("warning") else "finished"
        return "failed" if self.cause else "interrupted" if self.summary else "waiting"

    def load(self) -> Any:
        """The run, as `run` would have returned it."""
        return load(self.path, self.variant.workflow)

    def refresh(self) -> None:
        self.summary = RunFolder(self.path).summary()


class SweepResult:
    """What `sweep` returns. Printed, it is the table of mean ± sd over seeds."""

    def __init__(self, folder: SweepFolder, trials: list[Trial]) -> None:
        self._folder, self.path, self.trials = folder, folder.path, trials

    def __repr__(self) -> str:
        return f"SweepResult({self.path!r}, {_counted(self.trials)})"

    def __str__(self) -> str:
        """In the order of the search: ranking by a test figure would spoil that figure."""
        figures = self._figures()
        rows = [[*self.trials[0].variant.point, "seeds", *map(self._heading, figures)]]
        for seeds in self.by_point():
            labels = (choice.label for choice in seeds[0].variant.point.values())
            rows.append([*labels, _counted(seeds), *(_cell(seeds, name) for name in figures)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    @property
    def failed(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status == "failed"]

    @property
    def frame(self) -> "pd.DataFrame":
        """A row for each trial, as in `trials.csv`."""
        return _as_frame(self._trial_rows())

    @property
    def means(self) -> "pd.DataFrame":
        """A row for each point, as in `means.csv`."""
        return _as_frame(self._mean_rows())

    def by_point(self) -> list[list[Trial]]:
        """The trials that differ only in their seed."""
        return [list(seeds) for _, seeds in groupby(self.trials, lambda trial: trial.variant)]

    def report(self) -> str:
        """The table, why trials failed, and what to look at next."""
        parts = [str(self)]
        for trial in self.failed[:LISTED_FAILURES]:
            parts.append(f"{trial.name} failed:\n{textwrap.indent(str(trial.cause), '  ')}")
        board = f"headrace dashboard {shlex.quote(self.path)}"
        parts.append(f"Every trial is listed in {self._folder / TRIALS}\nNext: {board}")
        return "\n\n".join(parts)

    def save(self) -> None:
        for name, rows in (TRIALS, self._trial_rows()), (MEANS, self._mean_rows()):
            writer = csv.writer(text := io.StringIO())
            for cells in (rows[0], *(row.values() for row in rows)):
                writer.writerow(as_text(c) if isinstance(c, str) else c for c in cells)
            self._folder.write(name, text.getvalue())

    def _figures(self) -> list[str]:
        """Those that some trial has."""
        headlines = (kind_of(trial.variant.workflow).result.headline for trial in self.trials)
        names = dict.fromkeys([*(name for line in headlines for name in line), *BESIDE_HEADLINE])
        return [name for name in names if _values(self.trials, name)]

    def _heading(self, figure: str) -> str:
        """`steps` may be both a budget that is swept and a figure."""
        return f"summary.{figure}" if figure in self.trials[0].variant.point else figure

    def _trial_rows(self) -> list[Row]:
        figures = self._figures()
        return [
            {"trial": trial.name, **_shown(trial), "seed": trial.seed, "status": trial.status}
            | {self._heading(name): _value(trial, name) for name in figures}
            | {"cause": trial.cause or trial.summary.get("warning")}
            for trial in self.trials
        ]

    def _mean_rows(self) -> list[Row]:
        rows, figures = [], self._figures()
        for seeds in self.by_point():
            counts = Counter(trial.status for trial in seeds)
            rows.append(row := _shown(seeds[0]) | {status: counts[status] for status in STATUSES})
            for name in figures:
                row[f"{name}_mean"], row[f"{name}_sd"] = _mean_and_sd(_values(seeds, name))
        return rows


def _as_frame(rows: list[Row]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)


def _shown(trial: Trial) -> Row:
    point = trial.variant.point
    return {key: one.value if type(one.value) in PLAIN else one.label for key, one in point.items()}


def _counted(trials: list[Trial]) -> str:
    counts = Counter(trial.status for trial in trials)
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])


def _value(trial: Trial, name: str) -> float | None:
    value = trial.summary.get(name)
    return value if trial.done and type(value) in (int, float) else None


def _values(trials: list[Trial], name: str) -> list[float]:
    return [value for trial in trials if (value := _value(trial, name)) is not None]


def _mean_and_sd(values: list[float]) -> tuple[float | None, float | None]:
    """The sample's deviation, with n − 1."""
    mean = statistics.fmean(values) if values else None
    return mean, statistics.stdev(values) if len(values) > 1 else None


def _cell(seeds: list[Trial], name: str) -> str:
    """With the deviation's first two digits, and the count if a finished seed lacks the figure."""
    mean, sd = _mean_and_sd(values := _values(seeds, name))
    if mean is None:
        return "-"
    form = ",.0f" if 1e3 <= abs(mean) < 1e12 else ".4g"
    if sd and 1e-8 < sd < 1e10:
        form = f",.{max(0, 1 - math.floor(math.log10(sd)))}f"
    text = f"{mean:{form}} ± {sd:{form}}" if sd is not None else f"{mean:{form}}"
    return (
        text if len(values) == sum(trial.done for trial in seeds) else f"{text} (n={len(values)})"
    )
