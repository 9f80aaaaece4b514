"""Finds the Ray to run on."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from ...envs import InputError
from ..embedded import embedded_ray

CONNECT_SECONDS = 3.0


def would_embed(address: str | None) -> bool:
    return not (ray.is_initialized() or address or os.environ.get("RAY_ADDRESS"))


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """To the caller's Ray, to the cluster at the address, or else to an embedded Ray."""
    if would_embed(address):
        with embedded_ray():
            yield
    elif ray.is_initialized():
        if address not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise InputError(f"Ray is already connected, but not to {address}.")
        yield
    else:
        try:
            _join(address or os.environ["RAY_ADDRESS"])
            yield
        finally:
            ray.shutdown()


def listens(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except (OSError, OverflowError):
        return False
    return True


def _join(address: str) -> None:
    host, _, port = address.rpartition(":")
    if "://" in address:
        raise InputError(
            f"{address} is not a cluster's HOST:PORT, whose port is usually 6379. From a machine "
            "outside the cluster, use submit with the dashboard's address."
        )
    if port.isdecimal() and not listens(host.strip("[]"), int(port)):  # Ray would try for minutes
        raise InputError(f"Nothing answers at {address}. Is the cluster's head there, and running?")
    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise InputError(
            f"The cluster at {address} refused this process's token. Put the cluster's own in "
            "RAY_AUTH_TOKEN, or unset that and name its file in RAY_AUTH_TOKEN_PATH."
        ) from None
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Could not join the Ray cluster at {address}: {error}") from None
