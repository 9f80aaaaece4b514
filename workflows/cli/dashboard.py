"""`dashboard`."""

import logging
import os
import sys
import threading
import webbrowser
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

HOST, THROUGHPUT_PAGE = "127.0.0.1", "#custom_scalars"
DEPTHS = ("*/", "*/*/")
"""Where the runs are in a sweep or a folder of runs, and in a folder of sweeps."""


def dashboard(
    folder: Annotated[
        str, Argument(metavar="DIR", help="A run, a sweep or a folder of them, or its s3:// URL.")
    ],
    port: Annotated[
        int | None, Option(min=0, max=65535, help="[default: the first free one from 6006]")
    ] = None,
) -> None:
    """Show runs in TensorBoard, to this machine only, until Ctrl-C. They may still be running."""
    url = _serve(_holding_runs(folder), port) + THROUGHPUT_PAGE
    with suppress(KeyboardInterrupt):
        print(f"Throughput is at {url} (Ctrl-C ends it)", flush=True)
        if sys.stdout.isatty() and _has_display():
            webbrowser.open(url)
        threading.Event().wait()


def _holding_runs(given: str) -> str:
    from fsspec import url_to_fs

    from ...envs import InputError
    from ..disk import LOCK
    from ..folder import EVENTS, RunFolder

    folder = RunFolder(given)
    if not (folder.has(EVENTS) or folder.has(LOCK)):  # a run that is starting has only its lock
        files, root = url_to_fs(str(folder))
        if not any(files.glob(f"{root}/{depth}{EVENTS}") for depth in DEPTHS):
            problem = "holds no run" if files.exists(root) else "does not exist"
            raise InputError(f"{given} {problem}. Give a run's out, or a folder of runs.")
    return str(folder)


def _serve(folder: str, port: int | None) -> str:
    """In threads of this process, so that nothing outlives it. Returns the URL."""
    import fsspec
    from tensorboard import program
    from tensorboard.compat.tensorflow_stub.io import gfile

    from ...envs import InputError

    # Read S3 with the client and settings that wrote it, and notice files that grow.
    gfile.register_filesystem("s3", gfile.FSSpecFileSystem())
    fsspec.config.conf.setdefault("s3", {})["use_listings_cache"] = False
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    board = program.TensorBoard()
    board.configure(logdir=folder, host=HOST, port=port, load_fast="false")
    try:
        return str(board.launch())
    except (program.TensorBoardServerException, SystemExit):
        raise InputError(
            f"Port {port or 6006} is in use, or not allowed. Choose another with --port; 0 takes "
            "any free one."
        ) from None


def _has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
