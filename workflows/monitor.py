"""Shows a run's metrics in the terminal, in TensorBoard and in its history."""

import io
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from torch.utils.tensorboard import SummaryWriter

from ..envs import InputError
from .folder import EVENTS, PICTURE, RunFolder

PLAIN_LINE_SECONDS = 5.0
BAR_WIDTH = 10

GROUPS = {
    "quality": ("loss", "tv", "log_z_learned", "mean_reward", "best_log_reward", "distinct"),
    "throughput": ("samples_per_second", "updates_per_second", "states_per_second"),
    "pipeline": ("lag", "lag_max", "store_fill", "learner_waiting", "actors_waiting"),
    "totals": ("train_seconds", "samples", "replayed", "dropped", "failed", "scored"),
}
TAGS = {name: f"{group}/{name}" for group, names in GROUPS.items() for name in names}
SHOWN = {
    "step": "step {:,}",
    "train_seconds": "{:.0f} s",
    "samples": "{:,} samples",
    "failed": "{:,} failed",
    "tv": "TV {:.3f}",
    "tv_seconds": "(at {:.0f} s)",
    "log_z_learned": "log Z {:.2f}",
    "loss": "loss {:.2g}",
}


class Monitor:
    def __init__(self, folder: RunFolder, writer: SummaryWriter, live: Live | None) -> None:
        self._folder, self._writer, self._live = folder, writer, live
        self._latest: dict[str, float] = {}
        self._printed = time.monotonic()

    def say(self, text: str) -> None:
        if self._live:
            self._live.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def log(self, step: int, metrics: dict[str, Any], spent: float) -> dict[str, float]:
        """Record numbers and pictures, and return the numbers."""
        numbers = {}
        for name, value in metrics.items():
            if hasattr(value, "savefig"):
                self._writer.add_figure(name, value, step)
            elif value is not None:
                array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
                if array.dtype.kind not in "biuf" or not (array.size == 1 or array.ndim in (2, 3)):
                    raise InputError(f"{name} must be a number, an image or a Matplotlib figure.")
                if array.size == 1:
                    numbers[name] = array.item()
                    self._writer.add_scalar(TAGS.get(name, name), numbers[name], step)
                else:
                    self._writer.add_image(name, array, step, dataformats="HWC"[: array.ndim])
        self._folder.append_history({"step": step, **numbers})
        self._latest |= {"step": step, **numbers}
        if "tv" in numbers:
            self._latest["tv_seconds"] = numbers["train_seconds"]
        self._show(spent)
        return numbers

    def picture(self, step: int, figure: Any) -> None:
        """Keep the run's final picture."""
        png = io.BytesIO()
        figure.savefig(png, format="png")
        self._folder.write(PICTURE, png.getvalue())
        self._writer.add_image(
            "quality/distribution", np.asarray(Image.open(png)), step, dataformats="HWC"
        )

    def _show(self, spent: float) -> None:
        if not self._live:
            return
        shown = {k: v for k, v in self._latest.items() if k != "failed" or v}
        line = "  ".join(text.format(shown[name]) for name, text in SHOWN.items() if name in shown)
        if self._live.is_started:
            row = Table.grid(padding=(0, 1))
            room = self._live.console.width - BAR_WIDTH - len(" ^C ")
            row.add_row(ProgressBar(1.0, spent, width=BAR_WIDTH), line[:room])
            self._live.update(row, refresh=True)
        elif time.monotonic() - self._printed >= PLAIN_LINE_SECONDS or spent >= 1:
            self._printed = time.monotonic()
            self.say(f"{min(spent, 1):4.0%}  {line}")


@contextmanager
def monitoring(folder: RunFolder, first_step: int, quiet: bool) -> Iterator[Monitor]:
    """A bar in a terminal; plain lines in a pipe or a notebook."""
    folder.rewind_history(first_step)
    console = Console(stderr=True, force_jupyter=False)
    live = None if quiet else Live(console=console, auto_refresh=False, redirect_stdout=False)
    with SummaryWriter(
        str(folder.path / EVENTS), purge_step=first_step + 1, flush_secs=2
    ) as writer:
        try:
            if live and console.is_interactive and console.file.isatty():
                live.start()
            yield Monitor(folder, writer, live)
        finally:
            if live:
                live.stop()
