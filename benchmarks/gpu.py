"""The learner on a GPU and on the CPU of the same machine; see docs/gpu.md.

Each run has a process of its own, so that none finds the GPU already set up.
"""

import argparse
import copy
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any

from common import spread, table
from compare import GRID
from trials import exact_target, ours

from headrace.workflows import GFlowNet

NETWORKS: dict[str, dict[str, Any]] = {
    "default": {},
    "wide": {"hidden": (1024, 1024), "batch_size": 512},
}
ACTORS = {"ray": None, "local": 0}
TV = 0.05
COLUMNS = {
    "updates/s": ",.1f",
    f"seconds to TV ≤ {TV}": ".2f",
    "learner waiting": ".0%",
    "start-up, s": ".1f",
}


def trial(network: str, mode: str, device: str, seed: int, seconds: float) -> list[float]:
    """A figure for each column. The rates are those of the run's second half."""
    models = {}
    workflow = GFlowNet(
        env=GRID,
        exact=False,
        evaluate=lambda model, step: models.update({step: copy.deepcopy(model)}),
        **NETWORKS[network],
    )
    every = 100 if network == "default" else 50
    summary, history = ours(
        workflow,
        seconds=seconds,
        seed=seed,
        device=device,
        actors=ACTORS[mode],
        evaluate_every=every,
    )
    target = exact_target(GRID)
    within = (
        row["train_seconds"]
        for row in history
        if row["step"] in models
        and target.total_variation(target.learned(models[row["step"]])) <= TV
    )
    times = [0.0, *(row["train_seconds"] for row in history)]
    late = [
        (row, b - a)
        for row, a, b in zip(history, times, times[1:], strict=False)
        if b > seconds / 2
    ]
    rate, waiting = (
        sum(row[name] * span for row, span in late) / sum(span for _, span in late)
        for name in ("updates_per_second", "learner_waiting")
    )
    return [rate, next(within, math.inf), waiting, summary["startup_seconds"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--modes", nargs="+", choices=ACTORS, default=list(ACTORS))
    parser.add_argument("--devices", nargs="+", default=["cuda", "cpu"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10.0)
    args, rows = parser.parse_args(), []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for case in product(args.networks, args.modes, args.devices):
            runs = [pool.submit(trial, *case, s, args.seconds).result() for s in range(args.seeds)]
            rows.append([*case, *map(spread, zip(*runs, strict=True), COLUMNS.values())])
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    table(["network", "mode", "device", *COLUMNS], rows)


if __name__ == "__main__":
    main()
