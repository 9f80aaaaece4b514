"""What every benchmark uses: data, peers, a memory gauge, and tables."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

SEEDS = (0, 1, 2)
HERE = Path(__file__).resolve().parent
PEER_VERSIONS: dict[str, str] = {}


def data(name: str) -> Path:
    if "HEADRACE_DATA" not in os.environ:
        raise FileNotFoundError("HEADRACE_DATA is not set")
    return Path(os.environ["HEADRACE_DATA"], name)


def worker_command(library: str, job: dict[str, Any]) -> list[str]:
    python = HERE.parent / ".venv-peers/bin/python"
    return [str(python), str(HERE / f"peers/{library}_worker.py"), json.dumps(job)]


def peer(library: str, **job: Any) -> dict[str, Any]:
    """The report of a worker that does one job."""
    done = subprocess.run(worker_command(library, job), stdout=subprocess.PIPE, check=True)
    report = json.loads(done.stdout.splitlines()[-1])
    PEER_VERSIONS.update(report["versions"])
    return report


@contextmanager
def watching_memory(every: float) -> Iterator[list[tuple[float, float]]]:
    """Yields a growing list of seconds and GB: the summed PSS of this process and all of Ray."""
    readings, began, finished, me = [], time.monotonic(), threading.Event(), psutil.Process()

    def watch() -> None:
        while not finished.wait(every):
            total = 0
            for process in [me, *me.children(recursive=True)]:
                with suppress(psutil.Error):
                    total += process.memory_full_info().pss
            readings.append((time.monotonic() - began, total / 1e9))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        finished.set()


def spread(values: list[float], form: str) -> str:
    """The median, then the least and the greatest."""
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def table(header: list[str], rows: Iterable[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|", flush=True)
