"""Shows a run's metrics in the terminal, TensorBoard, its history and the cluster's monitoring."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from ..envs import InputError
from .folder import EVENTS, PICTURES, RunFolder
from .meter import as_array
from .metrics import BY_ACTOR, CHARTS, FLOW, METRICS, PER_ACTOR, PIPELINE, THROUGHPUT
from .workflow import Display

PLAIN_LINE_SECONDS = 5.0
BAR_WIDTH, CHARTED_ACTORS = 10, 64
UNSAID_IF_ZERO = ("failed", "restarts", "replay_ratio")


class Monitor:
    def __init__(
        self,
        folder: RunFolder,
        display: Display,
        writer: SummaryWriter,
        live: Live | None,
        export: Callable[[dict[str, Any]], None],
    ) -> None:
        logged = {*FLOW, *display.line, *display.others} - {"step"}
        self._tags = {name: _tag(name) for name in logged}
        self._line, self._export = display.line, export
        self._folder, self._writer, self._live = folder, writer, live
        self._latest: dict[str, Any] = {}
        self._printed, self._laid_out = time.monotonic(), False

    def rewind(self, step: int) -> None:
        """Forget what was logged after the step that a run goes on from."""
        self._folder.rewind_history(step)
        restart = Event(session_log=SessionLog(status=SessionLog.START))
        self._writer._get_file_writer().add_event(restart, step + 1)

    def say(self, text: str) -> None:
        if self._live:
            self._live.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def log(self, step: int, metrics: dict[str, Any], spent: float, kept: bool) -> None:
        """Show the display's numbers. If `kept`, record them, and the user's own and pictures."""
        numbers, by_actor = {}, metrics.get(BY_ACTOR, {})
        for name, value in metrics.items():
            if value is None or (name not in self._tags and "/" not in name):
                continue
            if hasattr(value, "savefig"):
                self._writer.add_figure(name, value, step)
            elif (array := as_array(value)).dtype.kind in "biuf" and array.size == 1:
                numbers[name] = array.item()
            elif array.dtype.kind in "biuf" and array.ndim in (2, 3):
                self._writer.add_image(name, array, step, dataformats="HWC"[: array.ndim])
            else:
                raise InputError(f"{name} must be a number, an image or a Matplotlib figure.")
        if kept:
            scalars = {self._tags.get(name, name): number for name, number in numbers.items()}
            scalars |= {f"actors/{i}": rate for i, rate in by_actor.items() if i < CHARTED_ACTORS}
            values = [Summary.Value(tag=tag, simple_value=x) for tag, x in scalars.items()]
            self._writer._get_file_writer().add_summary(Summary(value=values), step)
            self._folder.append_history({"step": step, **numbers})
        self._latest |= {"step": step, BY_ACTOR: by_actor, **numbers}
        self._latest |= {"tv_at": numbers["train_seconds"]} if "tv" in numbers else {}
        if not self._laid_out and numbers.get("samples_per_second"):
            self._lay_out()
        self._export(self._latest)
        self._show(spent)

    def picture(self, name: str, step: int, figure: Any) -> None:
        """Keep one of the run's final pictures."""
        png = io.BytesIO()
        figure.savefig(png, format="png")
        self._folder.write(PICTURES[name], png.getvalue())
        self._writer.add_image(
            f"quality/{name}", np.asarray(Image.open(png)), step, dataformats="HWC"
        )

    def _lay_out(self) -> None:
        """The throughput page, with the charts that this run fills."""
        self._laid_out = True
        charts = {
            title: ["Multiline", ["actors/" if name == BY_ACTOR else f"{_tag(name)}$"]]
            for name, title in CHARTS.items()
            if self._latest.get(name, {}) != {}
        }
        self._writer.add_custom_scalars({"Throughput": charts})

    def _show(self, spent: float) -> None:
        if not self._live:
            return
        first = self._text(self._line)
        flow = [text for names in (THROUGHPUT, PIPELINE) if (text := self._text(names))]
        if self._live.is_started:
            rows = Table.grid(padding=(0, 1))
            room = self._live.console.width - BAR_WIDTH - len(" ^C ")
            rows.add_row(ProgressBar(1.0, spent, width=BAR_WIDTH), first[:room])
            rows.add_row("", "\n".join(flow))
            self._live.update(rows, refresh=True)
        elif time.monotonic() - self._printed >= PLAIN_LINE_SECONDS or spent >= 1:
            self._printed = time.monotonic()
            self.say(f"{min(spent, 1):4.0%}  {first}\n      {'  '.join(flow)}")

    def _text(self, names: tuple[str, ...]) -> str:
        latest, words = self._latest, []
        for name in names:
            form = "step {:,}" if name == "step" else METRICS[name].shown
            if not form or (value := latest.get(name)) is None:
                continue
            if name == PER_ACTOR and latest["actors_working"] < 2:
                continue
            if value or name not in UNSAID_IF_ZERO:
                plain = f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
                words.append(form.format(plain if "{}" in form else value))
                words += [f"(at {latest['tv_at']:.0f} s)"] if name == "tv" else []
        return "  ".join(words)


@contextmanager
def monitoring(
    folder: RunFolder, display: Display, export: Callable[[dict[str, Any]], None], quiet: bool
) -> Iterator[Monitor]:
    """A bar in a terminal; plain lines in a pipe or a notebook."""
    console = Console(stderr=True, force_jupyter=False)
    live = None if quiet else Live(console=console, auto_refresh=False, redirect_stdout=False)
    with SummaryWriter(str(folder.path / EVENTS), flush_secs=2) as writer:
        try:
            if live and console.is_interactive and console.file.isatty():
                live.start()
            yield Monitor(folder, display, writer, live, export)
        finally:
            if live:
                live.stop()


def _tag(name: str) -> str:
    return f"{METRICS[name].group}/{name}"
