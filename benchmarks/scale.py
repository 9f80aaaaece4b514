"""Many actors, many learners, and what watching a run costs."""

import time
from dataclasses import dataclass
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
from clusters import nodes
from common import SEEDS, spread, table
from trials import ours

from headrace.actors.pace import Pace
from headrace.actors.trainer import Budget
from headrace.envs import HyperGrid, Sequences
from headrace.models import Block
from headrace.workflows import GFlowNet, Likelihood
from headrace.workflows.crew import Blueprint, assemble
from headrace.workflows.loop import Loop
from headrace.workflows.options import Options
from headrace.workflows.workflow import Needs


def slow_reward() -> None:
    """Fresh samples in 20 s from a reward that sleeps 20 ms for each object (simulated load)."""

    def sleepy(sequences: list[str]) -> list[float]:
        time.sleep(0.02 * len(sequences))
        return [1.0 + s.count("A") for s in sequences]

    workflow = GFlowNet(env=Sequences(alphabet="ACGT", length=12, reward=sleepy))
    fresh = {
        n: [ours(workflow, seconds=20, seed=s, actors=n)[0]["samples"] for s in SEEDS]
        for n in (1, 8, 32)
    }
    table(
        ["actors", "fresh samples", "share of linear"],
        (
            [str(n), spread(counts, ",.0f"), f"{median(counts) / median(fresh[1]) / n:.1%}"]
            for n, counts in fresh.items()
        ),
    )


@dataclass
class Idler:
    """As roles, sampler and learner, it does nothing but send messages of given sizes."""

    block_bytes: int
    weight_bytes: int
    needs = Needs()

    def sampler(self, *given: Any) -> "Idler":
        return self

    learner = sampler

    def load(self, weights: Any) -> None:
        assert weights["w"].nbytes == self.weight_bytes

    def sample(self, n: int) -> tuple[Block, list[Any]]:
        return Block.of(x=np.ones((n, self.block_bytes), np.uint8)), []

    def batches(self, block: Block, batch_size: int, spent: float) -> list[None]:
        return [None] * (len(block) // batch_size)

    def update(self, batch: None) -> None:
        pass

    def weights(self) -> dict[str, Any]:
        return {"w": np.ones(self.weight_bytes, np.uint8)}

    def metrics(self) -> dict[str, Any]:
        return {}


def ceilings() -> None:
    """The CPU time of the store's process for each block, with 8 actors that only talk."""
    # Every order carries new weights, as it does when blocks take longer than a delivery.
    sizes = [(1e4, 1e2), (1e5, 1e2), (1e6, 1e2), (1e4, 2e5), (1e4, 5e6), (1e4, 5e7)]
    rows, actors, room = [], 8, {"object_store_memory": 2 * 10**9}
    with nodes({"num_cpus": 0} | room, {"num_cpus": actors + 1} | room):
        for block, weights in sizes:
            blueprint = Blueprint("idle", Idler(int(block), int(weights)), 0, 0)
            with assemble(blueprint, Options(actors=actors)) as crew:
                pace = Pace(actors, max_lag=0, replay=0, actors=actors, timed=True)
                crew.start(pace, Budget(seconds=6), {}, lambda: None)
                crew.trainer.submit("advance", 6, None)()
                status = crew.store.submit("status")()
            cost = status["store_busy"] / status["scored"]
            figures = f"{cost * 1e3:.2f}", f"{1 / cost:,.0f}", f"{status['scored'] / 6:,.0f}"
            rows.append([f"{block / 1e6:g}", f"{weights / 1e6:g}", *figures])
    table(["block, MB", "weights, MB", "ms a block", "blocks/s of one CPU", "blocks/s here"], rows)


def overhead() -> None:
    """The share of updates/s lost on the 20⁴ grid, over 120 s, watched every other 0.5 s."""
    rows = [
        ["metrics and checkpoints", _cost_of_watching(evaluating=False)],
        ["those and the exact TV", _cost_of_watching(evaluating=True)],
    ]
    table(["", "cost ± standard error"], rows)


def _cost_of_watching(evaluating: bool) -> str:
    """The machine's speed drifts by more than the cost, so the two alternate within one run.

    Checkpoints and evaluations wait for a watched stretch, so those bear twice their usual share.
    """
    marks, log = [], Loop._log

    def after_each_report(loop: Loop) -> None:
        marks.append((loop.progress.updates, loop.progress.train_seconds))
        watched = len(marks) % 2
        own = {"checkpoint_seconds": 30 if watched else 1e9}
        loop.options = loop.options.model_copy(update=own)
        if not (watched and evaluating):
            postponed.setdefault("at", loop._next_evaluation)
            loop._next_evaluation = 1e9
        else:
            loop._next_evaluation = postponed.pop("at", loop._next_evaluation)

    def log_if_watched(loop: Loop, report: Any, preview: Any) -> None:
        if len(marks) % 2 or report.spent >= 1:
            log(loop, report, preview)

    postponed: dict[str, float] = {}
    with patch.multiple(Loop, _stop_if_asked=after_each_report, _log=log_if_watched):
        ours(GFlowNet(env=HyperGrid(dim=4, side=20, r0=1e-3)), seconds=120)
    steps, seconds = np.diff(marks[20:221], axis=0).T
    unwatched = steps[1::2].sum() / seconds[1::2].sum()
    on, off = (steps / seconds / unwatched).reshape(-1, 2).T
    cost = 1 - steps[::2].sum() / seconds[::2].sum() / unwatched
    return f"{cost:.1%} ± {(off - on).std(ddof=1) / len(on) ** 0.5:.1%}"


def learners() -> None:
    """Updates/s in 8 s of a RealNVP over 64 columns, with learners of one CPU each, over Gloo."""
    data, rows = np.random.default_rng(0).normal(size=(100_000, 64)), []
    for hidden, batch_size in [(64, 512), (256, 4096)]:
        workflow = Likelihood(
            data=data, hidden=(hidden, hidden), batch_size=batch_size, early_stopping=False
        )
        runs = (ours(workflow, seconds=8, learners=n, learner_resources={"CPU": 1}) for n in (1, 2))
        one, two = (summary["steps"] / summary["train_seconds"] for summary, _ in runs)
        rows.append(
            [f"2×{hidden}", str(batch_size), f"{one:.1f}", f"{two:.1f}", f"{two / one:.2f}"]
        )
    table(["hidden", "batch", "one learner", "two", "ratio"], rows)
