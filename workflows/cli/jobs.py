"""`submit` and `job`."""

import os
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .arguments import ConfigFile, Out, Overrides, Resume
from .training import conclude

if TYPE_CHECKING:
    from ..jobs.job import Job

Address = Annotated[
    str | None,
    Option(metavar="URL", help="The cluster's dashboard. [default: http://127.0.0.1:8265]"),
]


class Action(StrEnum):
    status = "status"
    logs = "logs"
    follow = "follow"
    stop = "stop"


def submit(
    config: ConfigFile,
    overrides: Overrides = None,
    address: Address = None,
    out: Out = None,
    resume: Resume = False,
    detach: Annotated[bool, Option("--detach", help="Print the job's id, and return.")] = False,
    file: Annotated[
        list[str] | None, Option(metavar="PATH", help="Send this file or folder too; repeatable.")
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(metavar="NAME[=VALUE]", help="Set a variable, by default to its value here."),
    ] = None,
    pip: Annotated[
        list[str] | None, Option(metavar="PACKAGE", help="Install this for the job; repeatable.")
    ] = None,
) -> None:
    """Run a workflow on a cluster, as a Ray job. Both the cluster and this machine must see --out.

    The token comes from RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token.
    """
    from ..config import read_config
    from ..jobs import submission
    from ..kinds import parse

    workflow, options = parse(read_config(config, overrides or []))
    options["address"] = address or options.get("address")
    options |= {"files": file or (), "env": dict(map(_variable, env or ())), "pip": pip or ()}
    submitted = submission.submit(workflow, out=out, resume=resume, **options)
    if detach:
        print(submitted.id)
        print(submitted.how_to_return(), file=sys.stderr)
    else:
        _follow(submitted)
        conclude(submitted.result)


def job(
    job_id: Annotated[str, Argument(metavar="ID", help="As submit printed it.")],
    action: Annotated[Action, Argument(help="What to do.")] = Action.status,
    address: Address = None,
) -> None:
    """Show a job's status or logs, follow it to its end, or have it save and stop."""
    from ..jobs.job import Job

    found = Job(job_id, address)
    if action is Action.logs:
        print(found.logs(), end="")
        return
    if action is Action.follow:
        _follow(found)
        found.require_success()
    if action is Action.stop:
        found.stop()
    print(f"{found.status()}\t{found.out}")


def _follow(job: "Job") -> None:
    with job.outliving_interrupts():
        for line in job.follow():
            print(line, file=sys.stderr)


def _variable(given: str) -> tuple[str, str]:
    from ...envs import InputError

    name, equals, value = given.partition("=")
    if not equals and name not in os.environ:
        raise InputError(f"--env {name}: it is not set here. Set it, or write --env {name}=VALUE.")
    return name, value if equals else os.environ[name]
