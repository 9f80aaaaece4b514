"""The training loop that the PyTorch density peers share.

The job is a JSON argument, and the report is a JSON line.
"""

import json
import sys
import time
from importlib.metadata import version

import numpy as np
import torch

WARM_UP_UPDATES = 5

job = json.loads(sys.argv[1])
torch.manual_seed(job["seed"])
torch.set_num_threads(job["threads"])
torch.set_flush_denormal(True)


def load(name):
    return torch.from_numpy(np.load(job[name]))


def compiled(function):
    return torch.compile(function, dynamic=False) if job["compile"] else function


def batches(rows, size):
    """Endless shuffled epochs of full batches, since a short one would be compiled again."""
    while True:
        order = torch.randperm(len(rows))[: len(rows) // size * size]
        for indices in order.view(-1, size):
            yield rows.index_select(0, indices)


def train(model, loss, rows, batch=256, rate=lambda spent: 1e-3, clip=None):
    """Minimises `loss` for the job's seconds. `rate` maps the share of them spent to Adam's step.

    A few updates come first, off the clock, and any compilation happens in them.
    """
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam(parameters, fused=True)
    stream = batches(rows, batch)

    def update(spent):
        optimizer.param_groups[0]["lr"] = rate(spent)
        optimizer.zero_grad()
        loss(next(stream)).backward()
        if (
            clip is None
            or torch.nn.utils.clip_grad_norm_(parameters, clip, foreach=True).isfinite()
        ):
            optimizer.step()

    began = time.perf_counter()
    for _ in range(WARM_UP_UPDATES):
        update(0.0)
    warm_up_seconds, began = time.perf_counter() - began, time.perf_counter()

    updates = 0
    while (seconds := time.perf_counter() - began) < job["seconds"]:
        update(seconds / job["seconds"])
        updates += 1
    return {
        "updates": updates,
        "updates_per_second": updates / seconds,
        "rows_per_second": updates * batch / seconds,
        "parameters": sum(parameter.numel() for parameter in parameters),
        "warm_up_seconds": warm_up_seconds,
    }


def fit_table(model, loss):
    """Trains a flow on the job's table, and adds its final loss on the first rows."""
    rows = load("train")
    figures = train(model, compiled(loss), rows)
    with torch.no_grad():
        return figures | {"loss": loss(rows[:10_000]).item()}


def report(figures, package):
    print(json.dumps(figures | {"versions": {name: version(name) for name in (package, "torch")}}))
