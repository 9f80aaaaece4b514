"""How a peer's worker talks to `benchmarks/peer.py`.

After each stretch of updates, the worker saves its forward logits at the given states, prints a
JSON line and waits for a line on stdin. So one evaluator judges every library, off the clock.
"""

import json
import sys
import time
from importlib.metadata import version
from itertools import count
from pathlib import Path

import numpy as np

job = json.loads(sys.argv[1])
folder = Path(job["folder"])
states = np.load(folder / "states.npy").astype(np.int64)


def serve(train, logits, packages):
    """`train()` makes `job["stretch"]` updates and returns their transitions."""
    report = {
        "startup_seconds": time.time() - job["launched"],
        "train_seconds": 0.0,
        "transitions": 0,
        "versions": {name: version(name) for name in packages},
    }
    for steps in count(job["stretch"], job["stretch"]):
        began = time.perf_counter()
        report["transitions"] += train()
        report["train_seconds"] += time.perf_counter() - began
        np.save(folder / "logits.npy", logits())
        print(json.dumps(report | {"steps": steps}), flush=True)
        if not sys.stdin.readline():
            return
