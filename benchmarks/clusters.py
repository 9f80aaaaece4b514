"""Clusters of several nodes on this machine, confined as the embedded Ray is."""

import os
import signal
import time
from contextlib import contextmanager

import ray
from ray._private.state import state
from ray.cluster_utils import Cluster

from headrace.workflows.embedded import confinement


@contextmanager
def nodes(head, *workers, connect=True):
    """Each argument holds the keywords of `Cluster.add_node`. The token is in the environment."""
    with confinement() as starting_daemons:
        cluster = Cluster(shutdown_at_exit=True)
        add_node = cluster.add_node

        def add_confined(**node):
            with starting_daemons():
                return add_node(**{"include_dashboard": False} | node)

        cluster.add_node = add_confined
        try:
            for node in (head, *workers):
                cluster.add_node(**node)
            if connect:
                ray.init(address=cluster.address, logging_level="error")
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def wait_until(condition, seconds=90):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def roles(run):
    """The live Ray actors of the run in this folder, by role: each one's `Pid` and `Address`."""
    return {
        entry["Name"].rpartition(": ")[2].partition(",")[0]: entry
        for entry in state.actor_table(None, actor_state_name="ALIVE").values()
        if entry["Name"].startswith(f"{run} (")
    }


def node_of(cluster, role):
    return next(n for n in cluster.list_all_nodes() if n.node_id == role["Address"]["NodeID"])


def kill(role):
    os.kill(role["Pid"], signal.SIGKILL)
