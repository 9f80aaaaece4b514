"""A run, opened from its folder."""

import shlex
from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, TextIO

from ..envs import InputError
from ..envs.table import Column
from .config import Config, code_in
from .folder import PICTURES, RunFolder

HEALTH = ("bottleneck", "restarts")


def require_count(n: object, what: str = "samples") -> None:
    if not isinstance(n, Integral) or int(n) < 0:
        raise InputError(f"The number of {what} must be a whole number >= 0, not {n!r}.")


class Result:
    """What `run`, `resume` and `load` return. Using it needs no Ray."""

    path: Path | str
    """The run folder: a path, or a URL as text."""
    summary: dict[str, Any]
    """The contents of `summary.json`."""
    headline: ClassVar[tuple[str, ...]]

    def __init__(self, folder: RunFolder, workflow: Any) -> None:
        self._folder, self._as_given = folder.absolute(), folder
        self.path, self.summary = folder.place, folder.summary()

    def __repr__(self) -> str:
        shown = {name: self.summary.get(name) for name in self.headline}
        figures = (
            f", {name}={round(value, 4) if isinstance(value, float) else value}"
            for name, value in shown.items()
            if value is not None
        )
        return f"{type(self).__name__}({str(self.path)!r}{''.join(figures)})"

    @staticmethod
    def settings_to_open(config: Config) -> Config | None:
        """The saved settings from which to build a workflow, if opening needs one."""
        raise NotImplementedError

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """The logged metrics, one dict for each row. `pandas.DataFrame` takes it as it is."""
        return self._folder.history()

    def sample(self, n: int, seed: int | None = None) -> Any:
        raise NotImplementedError

    def write_samples(self, file: TextIO, n: int, seed: int | None) -> None:
        """`sample`, as CSV."""
        raise NotImplementedError

    def write_scores(self, file: TextIO, table: Path, columns: Sequence[Column]) -> None:
        """The rows of a table with their `log_prob`, as CSV."""
        raise NotImplementedError

    def report(self) -> str:
        """A finished run's headline figures, and the commands to try next."""

        def show(name: str, form: str = ".4f") -> str:
            return "unknown" if self.summary.get(name) is None else format(self.summary[name], form)

        config, folder = self._folder.config(), self._as_given
        path, trust = shlex.quote(str(self.path)), folder.config_option()
        to_open = trust if code_in(self.settings_to_open(config) or {}) else ""
        seconds = max(2 * round(self.summary["train_seconds"]), 2)
        further = f"{folder.resume_command()} seconds={seconds}"
        commands = [
            f"headrace sample {path} -n 1000 -o samples.csv{to_open}",
            f"headrace {self._next_command(path)}{to_open}",
            *([] if self.summary.get("stopped_early") else [further]),
            f"headrace dashboard {path}",
        ]
        health = {k.title(): self.summary[k] for k in HEALTH if self.summary.get(k)}
        lines = [f"{name:12} {text}" for name, text in (self._figures(show) | health).items()]
        return "\n".join([*lines, "", "Next:", *(f"  {command}" for command in commands)])

    def _pictures(self) -> str:
        return ", ".join(map(self._as_given.locate, filter(self._folder.has, PICTURES.values())))

    def _figures(self, show: Callable[..., str]) -> dict[str, str]:
        raise NotImplementedError

    def _next_command(self, path: str) -> str:
        raise NotImplementedError
