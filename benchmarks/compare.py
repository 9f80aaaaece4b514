"""Headrace beside its peers, and against its own promises. Run `make bench [ONLY="name ..."]`.

The real data sets are read from the folder that HEADRACE_DATA names; see docs/benchmarks.md.
"""

import math
import os
import platform
import sys
import tempfile
import zipfile
from collections import defaultdict
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import densities
import failures
import mcmc
import scale
import torch
from common import PEER_VERSIONS, SEEDS, data, spread, table, watching_memory
from trials import Point, exact_target, first_within, our_points, ours, peer_points

from headrace.envs import Env, HyperGrid
from headrace.workflows import GFlowNet
from headrace.workflows.config import read_config
from headrace.workflows.kinds import parse

GRID = HyperGrid(dim=4, side=20, r0=1e-3)


def same_work() -> None:
    """20⁴ grid, detailed balance, batch 16, 2×256, Adam at 0.001, learned P_B, 3,000 updates."""
    target, points = exact_target(GRID), defaultdict(list)
    plain = {"optimizer": "adam", "lr": 1e-3, "penalty": "squared", "epsilon": 0, "anneal_steps": 0}
    for seed in SEEDS:
        job = {"objective": "db", "seed": seed, "stretch": 3000}
        for precision in ("mixed", "float32"):
            workflow = GFlowNet(
                env=GRID,
                objective="db",
                hidden=(256, 256),
                batch_size=16,
                precision=precision,
                **plain,
            )
            s, _ = ours(workflow, steps=3000, seed=seed, evaluate_every=3000)
            assert s["samples"] == 3000 * 16
            points[f"Headrace, {precision}"].append(
                Point(
                    s["steps"],
                    s["train_seconds"],
                    s["tv"],
                    s["startup_seconds"],
                    s["states_visited"],
                )
            )
            points[f"gfnx, {precision}"].append(
                next(peer_points(target, "gfnx", precision=precision, **job))
            )
        points["torchgfn"].append(next(peer_points(target, "torchgfn", **job)))
    rates = {name: [p.steps / p.seconds for p in runs] for name, runs in points.items()}
    best_peer = max(median(rate) for name, rate in rates.items() if "Headrace" not in name)
    table(
        ["", "updates/s", "× best peer", "transitions/s", "final TV", "start-up, s"],
        (
            [
                name,
                spread(rates[name], ".0f"),
                f"{median(rates[name]) / best_peer:.2f}",
                spread([p.transitions / p.seconds for p in runs], ",.0f"),
                spread([p.tv for p in runs], ".3f"),
                spread([p.startup_seconds for p in runs], ".1f"),
            ]
            for name, runs in sorted(points.items())
        ),
    )


def grid_quality() -> None:
    """Time to TV ≤ 0.05 on the 20⁴ grid: our defaults against each objective of gfnx."""
    rivals = {
        "db": {"objective": "db"},
        "subtb, λ = 0.9": {"objective": "subtb", "subtb_lambda": 0.9},
        "subtb, λ = 0.5": {"objective": "subtb", "subtb_lambda": 0.5},
        "tb": {"objective": "tb"},
    }
    time_to_quality(GRID, 0.05, rivals, stretch=250)


def tfbind8() -> None:
    """Time to TV ≤ 0.15 on SIX6: our defaults against gfnx with and without its exploration."""
    rivals = {
        "tb, ε from 1 to 0": {"objective": "tb", "explore_steps": 50_000},
        "tb, on-policy": {"objective": "tb"},
    }
    time_to_quality(preset("tfbind8", data("tfbind8/SIX6_REF_R1_8mers.txt")), 0.15, rivals, 1000)


def time_to_quality(env: Env, tv: float, rivals: dict[str, Any], stretch: int) -> None:
    target, points, limit = exact_target(env), defaultdict(list), 60.0
    for seed in SEEDS:
        points["Headrace"].append(first_within(our_points(target, 12, seed), tv, limit))
        for name, job in rivals.items():
            run = peer_points(target, "gfnx", seed=seed, stretch=stretch, **job)
            points[f"gfnx, {name}"].append(first_within(run, tv, limit))
            del run  # ends the worker
    times = {
        name: [p.seconds if p.tv <= tv else math.inf for p in runs] for name, runs in points.items()
    }
    table(
        [
            "",
            f"seconds to TV ≤ {tv} (inf: not in {limit:.0f})",
            "× our time",
            "TV then",
            "start-up, s",
        ],
        (
            [
                name,
                spread(times[name], ".1f"),
                f"{median(times[name]) / median(times['Headrace']):.1f}",
                spread([p.tv for p in runs], ".3f"),
                spread([p.startup_seconds for p in runs], ".1f"),
            ]
            for name, runs in points.items()
        ),
    )


def other_grids() -> None:
    """Exact TV after 5 s on defaults, 5 seeds each."""
    rows = []
    for (dim, side), r0 in product([(4, 8), (2, 64)], [0.1, 0.01, 0.001]):
        workflow = GFlowNet(env=HyperGrid(dim=dim, side=side, r0=r0))
        tvs = [ours(workflow, seconds=5, seed=seed)[0]["tv"] for seed in range(5)]
        rows.append(
            [f"{side}^{dim}", str(r0), spread(tvs, ".3f"), f"{sum(tv <= 0.05 for tv in tvs)} of 5"]
        )
    table(["grid", "r0", "TV", "TV ≤ 0.05"], rows)


def gb1() -> None:
    """GB1 after 60 s on defaults, against the unfloored fitness."""
    with tempfile.TemporaryDirectory() as folder:
        with zipfile.ZipFile(data("gb1/four_mutations_full_data.csv.zip")) as archive:
            env = preset("gb1", Path(archive.extract("four_mutations_full_data.csv", folder)))
        runs = [ours(GFlowNet(env=env), seconds=60, seed=seed)[0] for seed in SEEDS]
    names = ["tv", "mean_reward", "mean_reward_target", "log_z", "log_z_exact"]
    table(names, [[spread([s[name] for s in runs], ".3f") for name in names]])


def memory() -> None:
    """Summed PSS of the driver and all of Ray during 10 minutes on the 20⁴ grid, with one actor."""
    peaks: dict[int, float] = defaultdict(float)
    with watching_memory(every=5) as readings:
        ours(GFlowNet(env=GRID), seconds=600, actors=1)
    for seconds, gb in readings:
        peaks[int(seconds) // 60] = max(peaks[int(seconds) // 60], gb)
    table(
        ["minute", *(str(m + 1) for m in peaks)],
        [["peak, GB", *(f"{gb:.2f}" for gb in peaks.values())]],
    )


def preset(name: str, path: Path) -> Env:
    return parse(read_config(name, [f"env.table={path}"]))[0].env


BENCHMARKS = [memory, same_work, grid_quality, tfbind8, other_grids, gb1]
BENCHMARKS += [scale.slow_reward, scale.ceilings, scale.overhead, scale.learners]
BENCHMARKS += [failures.chaos, failures.driver_kills]
BENCHMARKS += [mcmc.mcmc_speed, mcmc.mcmc_steps, mcmc.mcmc_answers, mcmc.mcmc_scaling]
BENCHMARKS += [densities.flow_speed, densities.langevin_speed, densities.published_rbm]
BENCHMARKS += [densities.rbm, densities.eight_gaussians, densities.likelihoods]
BENCHMARKS += [densities.multiscale, densities.many_rows]

if __name__ == "__main__":
    known = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"No benchmark is called {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    for name in sys.argv[1:] or known:
        print(f"\n## {name}\n\n{known[name].__doc__}\n", flush=True)
        try:
            known[name]()
        except FileNotFoundError as error:
            print(f"Skipped: {error}")
    versions = {name: version(name) for name in ("headrace", "torch", "ray")} | PEER_VERSIONS
    cpu = torch.cpu.get_capabilities()["cpu_name"]
    print(f"\nMedian (least to greatest) over seeds {SEEDS}, unless stated.")
    print(
        f"{cpu}, {os.cpu_count()} cores; Python {platform.python_version()};",
        end=" ",
    )
    print(", ".join(f"{name} {number}" for name, number in versions.items()))
