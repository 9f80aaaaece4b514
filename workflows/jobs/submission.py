"""`submit`."""

import os
import secrets
import shlex
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...envs import HeadraceError, InputError
from ..api import PathLike, check_options
from ..continuity import require_same_settings
from ..folder import RunFolder
from ..kinds import describe, kind_of
from ..workflow import Workflow
from .job import OUT, Job
from .order import Order
from .server import Server

START_SECONDS = 60.0
"""How long `submit` waits to hear that the cluster has what it needs."""
SAVE_SECONDS = 300
"""How long a job that is told to stop may take to save, before Ray kills it."""


def submit(
    workflow: Workflow,
    *,
    address: str | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    token: str | None = None,
    files: PathLike | Iterable[PathLike] = (),
    env: Mapping[str, str] | None = None,
    pip: str | Iterable[str] = (),
    **options: Any,
) -> Job:
    """Start `run(workflow, out=out, resume=resume, **options)` on a cluster, as a Ray job.

    `address` is the URL of the cluster's dashboard, and `token` its token, if that is not where Ray
    looks for one. Both the cluster and this machine must see `out`.

    This copy of Headrace, your code and its small data files travel with the job. `files` adds
    files or folders, `env` sets environment variables, and `pip` installs packages.
    """
    from .bundle import Bundle  # with Ray, which `from headrace.workflows import *` does without

    kind, checked = kind_of(workflow), check_options(workflow, options)
    runtime = _runtime(env or {}, [pip] if isinstance(pip, str) else [*pip])
    server, config = Server(address, token), describe(workflow, checked)
    bundle = Bundle(workflow, [files] if isinstance(files, str | os.PathLike) else files)
    if not (pip or bundle.in_place):  # else only the cluster can tell, or can tell soon enough
        kind.supervisor(workflow, checked.model_copy(update={"device": "cpu"}))
    folder = (RunFolder.fresh(kind.name) if out is None else RunFolder(out)).absolute()
    if urlsplit(str(folder)).password:
        raise InputError("out holds a password, which the job's record would show. Leave it out.")
    folder.require_free(resume)
    if folder.holds_run:
        require_same_settings(workflow.fixed, folder.config(), config)

    job_id = f"headrace-{secrets.token_hex(5)}"
    order = Order(
        out=str(folder),
        resume=resume,
        options=checked.model_dump(mode="json"),
        config=config,
        marker=f".{job_id}",
        working_folder=str(Path.cwd()),
        import_path=bundle.import_path,
        sent=bundle.sent,
        in_place=bundle.in_place,
    )
    folder.write(order.marker, b"")
    print(bundle.about(), file=sys.stderr)
    try:
        server.start(
            submission_id=job_id,
            entrypoint=_entrypoint(),
            # Not working_dir, which a node deletes under any other node that shares its disk.
            runtime_env=runtime | {"py_modules": [server.upload(bundle.zipped(order))]},
            metadata={OUT: order.out},
        )
        print(f"Submitted {job_id} to {server.address}, to run in {folder}.", file=sys.stderr)
        job = Job(job_id, server.address, token=token)
        job.workflow = workflow
        _await_start(job)
    except HeadraceError:
        with suppress(OSError):
            folder.remove(order.marker)
        raise
    return job


def _entrypoint() -> str:
    """A Ray that was started as `.venv/bin/ray` does not have its own Python on the path."""
    has_ray = shlex.quote("import importlib.util as u; assert u.find_spec('ray')")
    return (
        f"for py in python {shlex.quote(sys.executable)} python3; do "
        f'"$py" -c {has_ray} 2>/dev/null && break; done; exec "$py" -m {__package__}'
    )


def _await_start(job: Job) -> None:
    with job.outliving_interrupts():
        if not job.started(START_SECONDS):
            print("It has yet to start, and to check that it sees that folder.", file=sys.stderr)
    job.require_success()


def _runtime(env: Mapping[str, str], pip: list[str]) -> dict[str, Any]:
    if not isinstance(env, Mapping) or not all(isinstance(x, str) for x in (*env, *env.values())):
        raise InputError("env must map the names of environment variables to text.")
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(SAVE_SECONDS), **env}
    return {"env_vars": variables} | ({"pip": {"packages": pip}} if pip else {})
