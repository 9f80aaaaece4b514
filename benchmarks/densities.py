"""Densities learned from data, beside their peers and against known answers."""

import gzip
import json
import math
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from common import SEEDS, data, peer, spread, table, watching_memory
from scipy.special import logit

from headrace.actors.walker import Moves, Walker
from headrace.learners.bridge import importance_estimate
from headrace.models.energies import RBM
from headrace.models.weights import load_weights
from headrace.workflows import ContrastiveDivergence, Likelihood, run

MNIST = "mnist/binarized.npz"
WEIGHTS = np.arange(1, 9) / 36
CENTRES = 4 * np.stack([np.cos(turn := np.arange(8) * np.pi / 4), np.sin(turn)], axis=1)
PEER_WAYS = [{"threads": t, "compile": c} for c, t in product((False, True), (1, 2))]


def flow_speed() -> None:
    """RealNVP on 10 columns: 10 couplings of 2×128, batch 256, Adam at 0.001, for 6 s."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(200_000, 10))  # light tails, which normflows' unbounded scales need
    rows = (0.6 * z + np.sin(z @ rng.normal(0, 0.3, (10, 10)))).astype("f4")
    plain = {"couplings": 10, "hidden": (128, 128), "batch_size": 256, "lr": 1e-3}
    plain |= {"elementwise": False, "scale": False, "validation": 0, "test": rows[:10_000]}
    ways = [{"compile": True}, {"compile": True, "precision": "float32"}, {"compile": False}]
    rates, losses = defaultdict(list), defaultdict(list)
    for seed in SEEDS:
        for way in ways:
            summary = ours(Likelihood(data=rows, **plain, **way), seconds=6, seed=seed).summary
            rates[name := label("Headrace", way)].append(
                summary["samples"] / summary["train_seconds"]
            )
            losses[name].append(-summary["test_log_likelihood"])
        for library, way in product(("zuko", "normflows"), PEER_WAYS):
            report = peer_on(library, {"train": rows}, task="realnvp", seconds=6, seed=seed, **way)
            rates[name := label(library, way)].append(report["rows_per_second"])
            losses[name].append(report["loss"])
    compare("rows/s", rates, final_loss=losses)


def langevin_speed() -> None:
    """Persistent contrastive divergence: 20 Langevin steps, batch 256, MLP 2-128-128, for 6 s."""
    plain = {"kernel": "ula", "k": 20, "step_size": 0.1, "jumps": 0, "hidden": (128, 128)}
    plain |= {"batch_size": 256, "lr": 1e-3, "validation": 0}
    ways = [{"compile": True}, {"compile": True, "precision": "float32"}, {"compile": False}]
    rows, rates = eight_gaussians_rows().astype("f4") / 3, defaultdict(list)
    for seed in SEEDS:
        for way in ways:
            workflow = ContrastiveDivergence(data=rows, **plain, **way)
            summary = ours(workflow, seconds=6, seed=seed).summary
            rates[label("Headrace", way)].append(summary["steps"] / summary["train_seconds"])
        for way in PEER_WAYS:
            report = peer_on("torchebm", {"train": rows}, task="pcd", seconds=6, seed=seed, **way)
            rates[label("torchebm", way)].append(report["updates_per_second"])
    compare("updates/s", rates)


def published_rbm() -> None:
    """AIS on Salakhutdinov and Murray's RBM, whose log Z is 451.28 and test figure −86.34."""
    found = [judge_rbm(data("mnist/rbm_CD25_500.npz"), seed) for seed in SEEDS]
    table(list(found[0]), [[spread([one[name] for one in found], ".2f") for name in found[0]]])


def rbm() -> None:
    """500 hidden units on binarised MNIST, one seed: scikit-learn, an eighth of its time, 300 s."""
    with tempfile.TemporaryDirectory() as folder:
        out, train = Path(folder, "rbm.npz"), {"train": np.load(data(MNIST))["train"]}
        epochs = {
            t: peer_on("sklearn", train, out=str(out), seed=0, threads=t, epochs=1) for t in (1, 2)
        }
        threads = min(epochs, key=lambda t: epochs[t]["seconds"])
        seconds = peer_on("sklearn", train, out=str(out), seed=0, threads=threads)["seconds"]
        found = judge_rbm(out, 0)
    rows = [[f"scikit-learn, threads={threads}", seconds, found["test"], found["reverse"]]]
    for budget in (seconds / 8, 300):
        s = ours(ContrastiveDivergence(data=data(MNIST), hidden=500), seconds=budget).summary
        figures = s["train_seconds"], s["test_log_likelihood"], s["test_log_likelihood_reverse"]
        rows.append(
            [f"Headrace, {s['steps']:,} updates, {len(s['rollbacks'])} rollbacks", *figures]
        )
    table(
        ["", "seconds", "test log-likelihood", "in reverse"],
        ([name, *(f"{figure:.2f}" for figure in figures)] for name, *figures in rows),
    )


def eight_gaussians() -> None:
    """The worst error in a mode's weight after 20 s on defaults, for each of 5 seeds."""
    mesh = np.stack(np.meshgrid(*[np.linspace(-8, 8, 401)] * 2), axis=-1).reshape(-1, 2)

    def error(points: np.ndarray, mass: np.ndarray | None = None) -> str:
        shares = np.bincount((points @ CENTRES.T).argmax(axis=1), mass, minlength=8)
        return f"{np.abs(shares / shares.sum() - WEIGHTS).max():.3f}"

    rows = []
    for seed in range(5):
        result = ours(ContrastiveDivergence(data=eight_gaussians_rows()), seconds=20, seed=seed)
        mass = np.exp(result.log_prob(mesh)) * (16 / 400) ** 2
        errors = error(mesh, mass), error(result.sample(10_000, seed))
        rows.append([str(seed), *errors, f"{mass.sum():.3f}"])
    table(["seed", "by quadrature", "of 10,000 samples", "total mass"], rows)


def likelihoods() -> None:
    """On defaults: MAGIC in 20 s, every fifth row held out; MADE on MNIST in 120 s, one seed."""
    events = np.loadtxt(data("tables/magic04.data"), delimiter=",", usecols=range(10), skiprows=1)
    magic = Likelihood(data=np.delete(events, np.s_[4::5], axis=0), test=events[4::5])
    runs = {
        "MAGIC, RealNVP": [ours(magic, seconds=20, seed=seed).summary for seed in SEEDS],
        "MNIST, MADE": [ours(Likelihood(data=data(MNIST)), seconds=120).summary],
    }
    names = ["test_log_likelihood", "test_log_likelihood_se", "baseline_log_likelihood"]
    names += ["train_seconds"]
    table(
        ["", *names],
        (
            [task, *(spread([s[n] for s in found], ".2f") for n in names)]
            for task, found in runs.items()
        ),
    )


def multiscale() -> None:
    """Grey digits, 8,000 to train and 2,000 to test, 600 s, one seed. Our run stays in runs/."""
    with gzip.open(data("mnist/t10k-images-idx3-ubyte.gz")) as file:
        train, test = np.split(np.frombuffer(file.read()[16:], "u1").reshape(-1, 28, 28), [8000])
    s = run(Likelihood(data=train, test=test), seconds=600, quiet=True).summary
    job = {"task": "multiscale", "seconds": 600, "seed": 0, "threads": 2, "compile": True}
    report = peer_on("normflows", {"train": train, "test": test}, **job)
    table(
        ["", "bits/dim", "updates", "seconds"],
        [
            [
                "Headrace",
                f"{s['bits_per_dim']:.3f}",
                f"{s['steps']:,}",
                f"{s['train_seconds']:.0f}",
            ],
            ["normflows", f"{report['bits_per_dim']:.3f}", f"{report['updates']:,}", "600"],
        ],
    )


def many_rows() -> None:
    """One epoch on 10 columns from the command line, and the peak summed PSS of all processes."""
    import duckdb

    rows, idle = [], None
    with tempfile.TemporaryDirectory() as folder:
        columns = ", ".join(f"round(sin(i * {j}.1) + random(), 6) AS x{j}" for j in range(10))
        for n, kind in [
            (5_000, "csv"),
            (1_250_000, "csv"),
            (5_000_000, "csv"),
            (5_000_000, "parquet"),
        ]:
            path = Path(folder, f"{n}.{kind}")
            duckdb.connect().sql(f"SELECT {columns} FROM range({n}) t(i)").query(
                "t", f"COPY t TO '{path}'"
            )
            command = [
                Path(sys.executable).with_name("headrace"),
                "run",
                "likelihood",
                f"data={path}",
            ]
            command += [f"steps={math.ceil(n / 512)}", "compile=false", "early_stopping=false"]
            with watching_memory(every=0.25) as readings:
                subprocess.run([*command, "--out", f"{path}.run"], check=True, capture_output=True)
            summary = json.loads(Path(f"{path}.run/summary.json").read_text())
            peak = 1000 * max(gb for _, gb in readings)
            idle = idle or peak
            figures = (
                summary["train_seconds"],
                readings[-1][0],
                path.stat().st_size / 1e6,
                80e-6 * n,
            )
            rows.append([f"{n:,}, {kind}", *(f"{x:.1f}" for x in figures), f"{peak - idle:.0f}"])
    table(
        ["rows", "epoch, s", "whole run, s", "file, MB", "float64, MB", "MB above the first"], rows
    )


def eight_gaussians_rows(n: int = 20_000) -> np.ndarray:
    """Neighbouring modes are 12 sd apart."""
    rng = np.random.default_rng(0)
    return CENTRES[rng.choice(8, n, p=WEIGHTS)] + 0.25 * rng.normal(size=(n, 2))


def judge_rbm(path: Path, seed: int) -> dict[str, float]:
    """With 100 paths each way through 10,000 levels."""
    model, saved, mnist = RBM(784, 500), dict(np.load(path)), np.load(data(MNIST))
    load_weights(model, {"weight": saved.pop("W")} | saved)
    log_odds = logit((mnist["train"].sum(axis=0) + 0.5) / (len(mnist["train"]) + 1))
    walker = Walker(model, [784], Moves("block_gibbs", 0), np.random.SeedSequence(seed))
    up, down = walker.anneal(mnist["test"][::100], log_odds, 10_000)
    (log_z, error), f = importance_estimate(up), model(torch.tensor(mnist["test"]).float()).mean()
    return {
        "log Z": log_z,
        "se": error,
        "test": f.item() - log_z,
        "reverse": f.item() - down.mean(),
    }


def ours(workflow: Any, **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as out:
        return run(workflow, out=out, quiet=True, **options)


def peer_on(library: str, arrays: dict[str, np.ndarray], **job: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.save(job.setdefault(name, f"{folder}/{name}.npy"), array)
        return peer(library, **job)


def label(library: str, way: dict[str, Any]) -> str:
    return ", ".join([library, *(f"{key}={value}" for key, value in way.items())])


def compare(unit: str, rates: dict[str, list[float]], **more: dict[str, list[float]]) -> None:
    peers = {name: median(values) for name, values in rates.items() if "Headrace" not in name}
    eager = max(rate for name, rate in peers.items() if "compile=False" in name)
    table(
        ["", unit, "× best peer", "× best uncompiled peer", *more],
        (
            [
                name,
                spread(values, ",.0f"),
                *(f"{median(values) / rate:.2f}" for rate in (max(peers.values()), eager)),
                *(spread(figures[name], ".2f") for figures in more.values()),
            ]
            for name, values in rates.items()
        ),
    )
