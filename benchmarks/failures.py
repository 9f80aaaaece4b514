"""Runs whose processes are killed."""

import ctypes
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from clusters import kill, node_of, nodes, roles, wait_until
from common import spread, table
from densities import eight_gaussians_rows

from headrace.envs import HyperGrid, ManyWell
from headrace.workflows import MCMC, ContrastiveDivergence, GFlowNet, Likelihood, resume, run
from headrace.workflows.folder import RunFolder

VICTIMS = ("actor 0", "store", "learner 0", "node")
CHILD_SUBREAPER = 36


def chaos() -> None:
    """20 s on three nodes, as is and with four losses: the seconds until work is back in full."""
    ring = eight_gaussians_rows()
    cases = {
        "GFlowNet": (GFlowNet(env=HyperGrid(dim=4, side=20, r0=1e-3)), "tv"),
        "MCMC": (MCMC(target=ManyWell(dim=8)), "log_z"),
        "Likelihood": (Likelihood(data=ring, early_stopping=False), "test_log_likelihood"),
        "Contrastive": (
            ContrastiveDivergence(data=ring, early_stopping=False),
            "test_log_likelihood",
        ),
    }
    rows = []
    for name, (workflow, figure) in cases.items():
        with nodes({"num_cpus": 0}, {"num_cpus": 3}, {"num_cpus": 3}) as cluster:
            calm, _ = _disturbed(cluster, workflow, ())
            victims = VICTIMS[name == "Likelihood" :]
            summary, seconds = _disturbed(cluster, workflow, victims)
        times = [f"{seconds[victim]:.1f}" if victim in seconds else "" for victim in VICTIMS]
        rows.append([name, *times, figure, f"{calm[figure]:.3f}", f"{summary[figure]:.3f}"])
    table(["", "actor", "store", "learner", "node", "figure", "as is", "after"], rows)


def _disturbed(
    cluster: Any, workflow: Any, victims: tuple[str, ...]
) -> tuple[Any, dict[str, float]]:
    seconds, actors = {}, 2
    with tempfile.TemporaryDirectory() as out, ThreadPoolExecutor() as pool:
        running = pool.submit(run, workflow, out=out, seconds=20, actors=actors, quiet=True)

        def at_work(restarts: int) -> dict[str, Any] | None:
            assert not running.done(), running.result()
            row = (RunFolder(out).history() or [{}])[-1]
            full = row.get("actors_working", actors) == actors and row.get("updates_per_second")
            return row if full and row["restarts"] >= restarts else None

        for victim in victims:
            wait_until(lambda: at_work(0))
            time.sleep(2)
            restarts, live, began = (
                wait_until(lambda: at_work(0))["restarts"],
                roles(out),
                time.time(),
            )
            if victim == "node":
                held = (node_of(cluster, live[role]) for role in ("learner 0", "actor 0"))
                cluster.remove_node(next(n for n in held if not n.head), allow_graceful=False)
            else:
                kill(live[victim])
            wait_until(lambda restarts=restarts: at_work(restarts + 1))
            seconds[victim] = time.time() - began
        return running.result().summary, seconds


def driver_kills() -> None:
    """20 runs of the command line that save twice a second, each killed at a random moment."""
    ctypes.CDLL(None).prctl(CHILD_SUBREAPER, 1)  # so that orphans stay this process's children
    rng, me = np.random.default_rng(0), psutil.Process()
    resumed, unsaved, strays, lingered = 0, 0, [], []
    command = [str(Path(sys.executable).with_name("headrace")), "run", "hypergrid", "--out"]

    def living() -> list[psutil.Process]:
        psutil.wait_procs(me.children(), timeout=0.1)
        return me.children(recursive=True)

    for moment in rng.uniform(1, 14, 20):
        with tempfile.TemporaryDirectory() as out:
            settings = "seconds=600", "checkpoint_seconds=0.1", "replay=1", "quiet=true"
            with subprocess.Popen([*command, out, *settings], process_group=0) as driver:
                time.sleep(moment)
                driver.kill()
            killed = time.monotonic()
            while (left := living()) and time.monotonic() < killed + 30:
                pass
            lingered.append(time.monotonic() - killed)
            for process in left:
                strays.append(" ".join(process.cmdline())[:160])
                process.kill()
            if not RunFolder(out).holds_run:
                unsaved += 1
                continue
            steps = RunFolder(out).checkpoint()["trainer"]["progress"]["steps"] + 20
            summary = resume(out, steps=steps, actors=0, quiet=True).summary
            resumed += (summary["status"], summary["steps"]) == ("finished", steps)
    table(
        ["resumed", "no checkpoint yet", "stray processes", "seconds until all had gone"],
        [[str(resumed), str(unsaved), str(len(strays)), spread(lingered, ".1f")]],
    )
    print(*strays, sep="\n")
