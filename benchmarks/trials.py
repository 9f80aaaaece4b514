"""One training run of Headrace or of a peer, judged by the same exact evaluator."""

import copy
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from common import PEER_VERSIONS, worker_command

from headrace.envs import Env, HyperGrid, StateSpace
from headrace.envs.reward import Scorer
from headrace.models import masked_log_softmax
from headrace.workflows import GFlowNet, run
from headrace.workflows.gflownet.exact import ExactTarget


@dataclass(frozen=True)
class Point:
    """Where a run stood after some updates."""

    steps: int
    seconds: float
    tv: float
    startup_seconds: float
    transitions: int = 0


def exact_target(env: Env) -> ExactTarget:
    space = StateSpace.of(env)
    return ExactTarget(env, space, env.log_target(Scorer(env)(space.states[space.terminal])))


def ours(workflow: GFlowNet, **options: Any) -> tuple[dict[str, Any], list[dict[str, float]]]:
    """The summary and history of a run on its own embedded Ray."""
    with tempfile.TemporaryDirectory() as out:
        result = run(workflow, out=out, quiet=True, **options)
        return result.summary, result.history


def our_points(target: ExactTarget, seconds: float, seed: int) -> Iterator[Point]:
    """A run on defaults. Its model is copied every 25 updates, and the copies judged afterwards."""
    models = {}
    workflow = GFlowNet(
        env=target.env,
        exact=False,
        evaluate=lambda model, step: models.update({step: copy.deepcopy(model)}),
    )
    summary, history = ours(workflow, seconds=seconds, seed=seed, evaluate_every=25)
    for row in history:
        if row["step"] in models:
            tv = target.total_variation(target.learned(models[row["step"]]))
            yield Point(int(row["step"]), row["train_seconds"], tv, summary["startup_seconds"])


def peer_points(target: ExactTarget, library: str, **settings: Any) -> Iterator[Point]:
    """A peer's run, a point after each `stretch` updates, for as long as points are asked for."""
    space, mask = target.space, torch.from_numpy(target.env.forward_mask(target.space.states))
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/states.npy", space.states)
        alphabetical = np.lexsort(space.states[space.terminal].T[::-1])
        np.save(f"{folder}/rewards.npy", np.exp(target.log_rewards[alphabetical]))
        job = {"precision": "float32", "explore_steps": 0, **settings, "folder": folder}
        job |= {
            "task": "grid" if isinstance(target.env, HyperGrid) else "tfbind8",
            "launched": time.time(),
        }
        command = worker_command(library, job)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
            assert worker.stdin
            assert worker.stdout
            for line in worker.stdout:
                report = json.loads(line)
                PEER_VERSIONS.update(report["versions"])
                given, logits = np.load(f"{folder}/logits.npy"), torch.zeros(mask.shape).double()
                logits[:, : given.shape[1]] = torch.from_numpy(given)  # sequences have no stop
                learned = space.stop_probabilities([masked_log_softmax(logits, mask).exp().numpy()])
                tv = target.total_variation(learned[space.terminal])
                yield Point(
                    report["steps"],
                    report["train_seconds"],
                    tv,
                    report["startup_seconds"],
                    report["transitions"],
                )
                worker.stdin.write(b"\n")
                worker.stdin.flush()
    raise RuntimeError(f"The {library} worker ended early.")


def first_within(points: Iterator[Point], tv: float, seconds: float) -> Point:
    """The first point that reaches `tv`; or else where the run stood when its time was up."""
    for point in points:
        if point.tv <= tv or point.seconds >= seconds:
            break
    return point
