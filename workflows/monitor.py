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
from .folder import EVENTS, PICTURES, RunFolder
from .meter import as_array
from .workflow import Display

PLAIN_LINE_SECONDS = 5.0
BAR_WIDTH = 10


class Monitor:
    def __init__(
        self, folder: RunFolder, display: Display, writer: SummaryWriter, live: Live | None
    ) -> None:
        self._tags = {name: f"{g}/{name}" for g, names in display.groups.items() for name in names}
        self._line = display.line
        self._folder, self._writer, self._live = folder, writer, live
        self._latest: dict[str, float] = {}
        self._printed = time.monotonic()

    def say(self, text: str) -> None:
        if self._live:
            self._live.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def log(self, step: int, metrics: dict[str, Any], spent: float) -> None:
        """Record the numbers that the display lists, and the user's own numbers and pictures."""
        numbers = {}
        for name, value in metrics.items():
            if name not in self._tags and "/" not in name:
                continue
            if hasattr(value, "savefig"):
                self._writer.add_figure(name, value, step)
            elif value is not None:
                array = as_array(value)
                if array.dtype.kind not in "biuf" or not (array.size == 1 or array.ndim in (2, 3)):
                    raise InputError(f"{name} must be a number, an image or a Matplotlib figure.")
                if array.size == 1:
                    numbers[name] = array.item()
                    self._writer.add_scalar(self._tags.get(name, name), numbers[name], step)
                else:
                    self._writer.add_image(name, array, step, dataformats="HWC"[: array.ndim])
        self._folder.append_history({"step": step, **numbers})
        self._latest |= {"step": step, **numbers}
        self._latest |= {f"{name}_at": numbers["train_seconds"] for name in numbers}
        self._show(spent)

    def picture(self, name: str, step: int, figure: Any) -> None:
        """Keep one of the run's final pictures."""
        png = io.BytesIO()
        figure.savefig(png, format="png")
        self._folder.write(PICTURES[name], png.getvalue())
        self._writer.add_image(
            f"quality/{name}", np.asarray(Image.open(png)), step, dataformats="HWC"
        )

    def _show(self, spent: float) -> None:
        if not self._live:
            return
        shown = {k: v for k, v in self._latest.items() if k != "failed" or v}
        line = "  ".join(
            text.format(shown[name]) for name, text in self._line.items() if name in shown
        )
        if self._live.is_started:
            row = Table.grid(padding=(0, 1))
            room = self._live.console.width - BAR_WIDTH - len(" ^C ")
            row.add_row(ProgressBar(1.0, spent, width=BAR_WIDTH), line[:room])
            self._live.update(row, refresh=True)
        elif time.monotonic() - self._printed >= PLAIN_LINE_SECONDS or spent >= 1:
            self._printed = time.monotonic()
            self.say(f"{min(spent, 1):4.0%}  {line}")


@contextmanager
def monitoring(
    folder: RunFolder, display: Display, first_step: int, quiet: bool
) -> Iterator[Monitor]:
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
            yield Monitor(folder, display, writer, live)
        finally:
            if live:
                live.stop()
