"""Joins a run's learners into one process group. Each function runs in a learner."""

import os
import socket
from datetime import timedelta
from typing import Any, NamedTuple

import psutil
import ray
import torch.distributed as dist

from ...learners.team import Team, connection

MEETING = timedelta(seconds=120)
IDLE = timedelta(days=30)
"""The others wait for the first learner, which may wait for a slow reward. It is the driver that
notices a dead or stuck learner, and it then replaces them all."""


class Meeting(NamedTuple):
    host: str
    port: int
    descriptor: int


def listen(trainer: Any) -> Meeting:
    """On the node's own address. PyTorch would listen on every interface."""
    host = ray.util.get_node_ip_address()
    server = socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])
    return Meeting(host, server.getsockname()[1], server.detach())


def join(trainer: Any, meeting: Meeting, rank: int, size: int, device: str) -> None:
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == own for entry in addresses):
            for library in ("GLOO", "NCCL"):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", interface)
    with connection():
        store = dist.TCPStore(  # type: ignore[attr-defined]
            meeting.host,
            meeting.port,
            size,
            is_master=rank == 0,
            timeout=MEETING,
            master_listen_fd=None if rank else meeting.descriptor,
        )
        backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=IDLE)
    trainer.learner.join(Team(rank, size))


def follow(trainer: Any) -> None:
    trainer.learner.team.follow(trainer.learner)
