"""Clusters of several nodes on this machine, confined as the embedded Ray is."""

import time
from contextlib import contextmanager

import ray
from ray.cluster_utils import Cluster

from headrace.workflows.embedded import confinement


@contextmanager
def nodes(head, *workers, connect=True):
    """Each argument holds the keywords of `Cluster.add_node`. The token is in the environment."""
    with confinement() as daemons_home:
        cluster = Cluster(shutdown_at_exit=True)
        add_node = cluster.add_node

        def add_confined(**node):
            with daemons_home():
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
