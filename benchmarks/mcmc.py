"""MCMC beside blackjax, and against known answers."""

import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any

import numpy as np
from common import SEEDS, data, peer, spread, table, watching_memory
from posteriors import MODELS, errors, posterior

from headrace.envs import ConvergenceWarning, Funnel, Ising, ManyWell
from headrace.workflows import MCMC, run
from headrace.workflows.mcmc.diagnostics import diagnose, extremes

RIVALS = {  # the best of a search over mass matrices and 2 to 512 chains
    "eight_schools": [("nuts", "diagonal", 2), ("nuts", "diagonal", 8), ("chees", "diagonal", 512)],
    "kidiq": [("nuts", "dense", 2), ("nuts", "dense", 8), ("chees", "dense", 128)],
    "arK": [("nuts", "dense", 8), ("nuts", "dense", 32), ("chees", "dense", 128)],
}


def mcmc_speed() -> None:
    """The least bulk or tail ESS of any parameter, per second of a 10 s run with its warm-up."""
    rows = []
    for model in MODELS:
        path, rates = data(f"posteriordb/{model}.json"), defaultdict(list)
        for seed in SEEDS:
            for name, cap in (("Headrace, 1 GB of draws", 1000), ("Headrace, 100 MB", 100)):
                with ours(
                    posterior(path, max_mb=cap, log_z=False), seconds=10, seed=seed
                ) as result:
                    assert result.summary["converged"]
                    rates[name].append(result.summary["ess_min"] / result.summary["train_seconds"])
            for task, mass, chains in RIVALS[model]:
                job = {"task": task, "mass": mass, "chains": chains, "seed": seed}
                rate = peer_ess_per_second(model=model, data=str(path), seconds=10, **job)
                rates[f"blackjax {task}, {mass}, {chains} chains"].append(rate)
        best = max(median(values) for name, values in rates.items() if "nuts" in name)
        rows += [
            [model, name, spread(values, ",.0f"), f"{median(values) / best:.2f}"]
            for name, values in rates.items()
        ]
    table(["model", "", "ESS/s", "× best NUTS"], rows)


def mcmc_steps() -> None:
    """Steps per second after warm-up, summed over 1,024 chains on the many-well, in float32."""
    rows = []
    for kernel, settings in (("mala", {}), ("hmc", {"leapfrogs": 10})):
        plain = {"chains": 1024, "temperatures": 1, "dtype": "float32", "log_z": False}
        workflow, us, them = MCMC(target=ManyWell(), kernel=kernel, **plain, **settings), [], []
        for seed in SEEDS:
            with ours(workflow, seconds=10, seed=seed) as result:
                first, *_, last = (row for row in result.history if row["samples"])
            us.append(
                (last["samples"] - first["samples"])
                / (last["train_seconds"] - first["train_seconds"])
            )
            them.append(
                peer("blackjax", task=kernel, chains=1024, seconds=8, seed=seed)["steps_per_second"]
            )
        rows.append(
            [kernel, spread(us, ",.0f"), spread(them, ",.0f"), f"{median(us) / median(them):.2f}"]
        )
    table(["kernel", "Headrace", "blackjax", "ratio"], rows)


def mcmc_answers() -> None:
    """On defaults: posteriordb with no budget, and the hard built-in targets in 60 s."""
    found = defaultdict(list)
    for seed in SEEDS:
        for model in MODELS:
            with ours(posterior(path := data(f"posteriordb/{model}.json")), seed=seed) as result:
                figures = dict(
                    zip(("mean error, in sd", "sd error"), errors(path, result), strict=True)
                )
                figures |= {name: result.summary[name] for name in ("rhat_max", "train_seconds")}
            for name, value in figures.items():
                found[model, name].append(value)
        ising = Ising(side=16)
        for target, name, function, finish in (
            (
                ManyWell(),
                "worst error of P(x > 0)",
                lambda x: x[:, ::2] > 0,
                lambda p: abs(p - 0.8443).max(),
            ),
            (
                Funnel(),
                "sd of x₀",
                lambda x: x[:, :1] ** x.new_tensor([1, 2]),
                lambda m: (m[1] - m[0] ** 2) ** 0.5,
            ),
            (ising, "error of energy per spin", ising.energy, lambda energy: abs(energy + 1.45306)),
        ):
            with ours(MCMC(target=target), seconds=60, seed=seed) as result:
                figures, summary = {name: finish(result.expectation(function).mean)}, result.summary
            figures["error of log Z"] = abs(summary["log_z"] - target.log_z)
            figures |= {name: summary[name] for name in ("log_z_se", "rhat_max", "converged")}
            for name, value in figures.items():
                found[type(target).__name__, name].append(value)
    table(
        ["target", "figure", ""], ([*key, spread(values, ".4f")] for key, values in found.items())
    )


def mcmc_scaling() -> None:
    """Time and peak memory for ten times the steps, on eight schools with 1,024 chains."""
    workflow, rows = posterior(data("posteriordb/eight_schools.json"), chains=1024), []
    for steps in (100_000, 1_000_000):
        with watching_memory(every=1) as readings, ours(workflow, steps=steps) as result:
            seconds, megabytes = result.summary["train_seconds"], result.draws.nbytes / 1e6
        peak = max(gb for _, gb in readings)
        rows.append([f"{steps:,}", f"{seconds:.1f}", f"{peak:.2f}", f"{megabytes:.0f}"])
    table(["steps", "seconds", "peak PSS of all processes, GB", "draws, MB"], rows)


@contextmanager
def ours(workflow: MCMC, **options: Any) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as out:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            result = run(workflow, out=out, quiet=True, **options)
        yield result


def peer_ess_per_second(**job: Any) -> float:
    """By the diagnostics that judge Headrace's draws."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = peer("blackjax", out=f"{folder}/draws.npy", **job)["seconds"]
        draws = np.pad(np.load(f"{folder}/draws.npy"), [(0, 0), (0, 0), (0, 1)])  # no log p
    return extremes(diagnose(draws, [], binary=False), draws[:, :, 0].size)["ess_min"] / seconds
