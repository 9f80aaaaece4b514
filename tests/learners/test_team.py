"""Two learners in two processes against one. Run as a script, this file is the second learner."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from problems import SMALL, random_paths

from headrace.envs import survey
from headrace.learners.objectives import OBJECTIVES, detailed_balance
from headrace.learners.team import BrokenTeam, Team
from headrace.models import MLP, Block
from headrace.workflows import ContrastiveDivergence, GFlowNet, Likelihood
from headrace.workflows.kinds import kind_of
from headrace.workflows.options import Options

BATCH = 9
"""Odd, so that the shares differ in their samples as well as in their states."""


def uphill_only(batch):
    return detailed_balance(batch)[batch.log_pf < -0.5]


class Shuffled(MLP):
    """The second learner builds it with another permutation."""

    def __init__(self, shape):
        super().__init__(shape, (16,))
        order = torch.arange(shape.forward_actions).roll(int(__name__ == "__main__"))
        self.register_buffer("order", order)

    def forward(self, features):
        outputs = super().forward(features)
        return {**outputs, "forward": outputs["forward"][:, self.order]}


def gflownet(name, objective, network=None):
    env = SMALL[name]
    block = random_paths(env)[0].select(np.arange(4 * BATCH))
    block = block.with_items(log_score=np.resize([-1, 0, 1, -np.inf, 9], len(block)))
    workflow = GFlowNet(
        env=env, objective=objective, network=network, precision="float32", hidden=16
    )
    return workflow.learner(survey(env), 0, "cpu"), block


def density(kind, model):
    rng, n = np.random.default_rng(0), 4 * BATCH
    rows, binary = rng.normal(size=(400, 6)), model in ("made", "rbm")
    settings = {"precision": "float32"} | ({"max_lag": 0} if kind is ContrastiveDivergence else {})
    workflow = kind(
        data=rows > 0 if binary else rows, model=model, hidden=16, batch_size=BATCH, **settings
    )
    roles = kind_of(workflow).supervisor(workflow, Options(actors=0, steps=4)).roles
    x = np.packbits(rows[:n] > 1, axis=1) if binary else rows[:n].astype(np.float32) + 1
    alike = dict.fromkeys(("restarts", "acceptance", "step_size"), np.zeros(n))
    return roles.learner(0, "cpu"), Block.of(x=x, **alike)


CASES = {
    **{f"{o} {name}": (gflownet, name, o) for o in OBJECTIVES for name in ("grid", "sequences")},
    "own objective": (gflownet, "grid", uphill_only),
    "own network": (gflownet, "grid", "tb", Shuffled),
    "realnvp": (density, Likelihood, "realnvp"),
    "made": (density, Likelihood, "made"),
    "rbm": (density, ContrastiveDivergence, "rbm"),
    "energy": (density, ContrastiveDivergence, "mlp"),
}


def build(case):
    make, *given = CASES[case]
    return make(*given)


def join(learner, folder, case, rank):
    store = dist.FileStore(str(Path(folder, case)), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    learner.join(Team(rank, 2))


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", os.environ.get("GLOO_SOCKET_IFNAME", "lo"))
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        command = [sys.executable, __file__, str(folder)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:

            def team_up(learner, case):
                print(case, file=process.stdin, flush=True)
                join(learner, folder, case, 0)

            yield team_up


@pytest.mark.parametrize("case", CASES)
def test_two_learners_on_shares_make_the_update_of_one_on_the_whole(second, case):
    (one, block), (two, _) = build(case), build(case)
    second(two, case)
    try:
        batches = (learner.batches(block, BATCH, spent=0.0) for learner in (one, two))
        for whole, share in zip(*batches, strict=True):
            expected, found = one.gradient(whole), two.team.gradient(two, share)
            assert found.loss.item() == pytest.approx(expected.loss.item(), rel=1e-5, abs=1e-6)
            size = max(part.abs().max() for part in expected.parts if part is not None)
            for want, got in zip(expected.parts, found.parts, strict=True):
                assert (got - (0 if want is None else want)).abs().max() <= 1e-5 * size > 0
            with torch.no_grad():  # the second learner must pick the new weights up
                for a, b in zip(*(x.descent.model.parameters() for x in (one, two)), strict=True):
                    b.copy_(a.add_(0.03 * torch.randn_like(a)))
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in sys.stdin:
        follower, _ = build(line.strip())
        join(follower, sys.argv[1], line.strip(), 1)
        with suppress(BrokenTeam):
            follower.team.follow(follower)
        dist.destroy_process_group()
