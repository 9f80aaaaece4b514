"""A Ray of our own, on loopback only, that contacts nothing and writes nothing in the user's home.

Left alone, Ray binds every interface and probes the cloud metadata addresses, even with usage
statistics off. It skips the probe if its daemons find `~/ray_bootstrap_config.yaml`, so they are
given a private home that has one.
"""

import logging
import os
import secrets
import signal
import site
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

INLINE_BYTES = 4 * 2**20
"""Smaller messages skip the object store, which costs a busy learner a tenth of its speed."""
REAL_HOME = "HEADRACE_REAL_HOME"
"""Tells workers which home to go back to before they run the user's code."""


def daemon_environment(home: Path) -> dict[str, str]:
    """Furnish a private home, and return the variables that confine a Ray started with them."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    (home / "token").write_text(secrets.token_hex(32))
    return {
        "HOME": str(home),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),  # packages of `pip install --user` stay visible
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(home / "token"),
    }


def return_home() -> None:
    """For a worker, before it runs the user's code."""
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]


def usable_cpus() -> int:
    """The CPUs that this process may run on. On a SLURM node, Ray would count them all."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def embedded_ray() -> Iterator[None]:
    """Start the embedded Ray. `run` does so itself; wrap several runs in this to start it once."""
    import ray
    from ray._private.utils import get_num_cpus

    cpus = max(1, min(usable_cpus(), int(get_num_cpus(override_docker_cpu_warning=True))))
    with confinement() as starting_daemons:
        try:
            with starting_daemons():
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    _system_config={"max_direct_call_object_size": INLINE_BYTES},
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def confinement() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Sets this process up for a confined Ray, and yields the context to start its daemons in."""
    from ray._private import ray_constants, services
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    with (
        tempfile.TemporaryDirectory(prefix="headrace-home-") as home,
        _process_group(home) as group,
    ):
        confined = daemon_environment(Path(home))
        for_daemons = {"HOME": confined.pop("HOME")}

        @contextmanager
        def starting_daemons() -> Iterator[None]:
            in_group = partial(services.ConsolePopen, process_group=group)
            with variables(for_daemons), patch.object(services, "ConsolePopen", in_group):
                yield

        was_open, on_terminate = ray_constants.ENABLE_RAY_CLUSTER, signal.getsignal(signal.SIGTERM)
        with variables(confined):
            try:
                ray_constants.ENABLE_RAY_CLUSTER = False  # Ray read its variable on import
                AuthenticationTokenLoader.instance().reset_cache()
                yield starting_daemons
            finally:
                ray_constants.ENABLE_RAY_CLUSTER = was_open
                AuthenticationTokenLoader.instance().reset_cache()
                if signal.getsignal(signal.SIGTERM) is not on_terminate:
                    signal.signal(signal.SIGTERM, on_terminate)


@contextmanager
def _process_group(home: str) -> Iterator[int]:
    """One for the daemons, whose leader kills it and removes their home once this process is gone.

    A SIGTERM for our own group then leaves Ray up to save the run. And after a kill, Ray's agents
    do not linger for a minute.
    """
    command = ["/bin/sh", "-c", 'read _; /bin/rm -rf "$0"; kill -KILL 0', home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            os.killpg(leader.pid, signal.SIGKILL)


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
