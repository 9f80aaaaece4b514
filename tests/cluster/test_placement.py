"""What each role reserves. Ray is not started."""

import pytest

from headrace.envs import InputError
from headrace.workflows.cluster.capacity import Capacity
from headrace.workflows.cluster.placement import Placement
from headrace.workflows.options import Options
from headrace.workflows.workflow import Needs

CHAINS, CUDA = Needs(chains=True, light_learner=True), {"device": "cuda"}
HEAD, WORKER, GPU_NODE = {"CPU": 0}, {"CPU": 16}, {"CPU": 8, "GPU": 1}
GROWING = Capacity([HEAD], [HEAD], [HEAD, *[WORKER] * 4, GPU_NODE])
BUSY = Capacity([WORKER | {"GPU": 1}], [{"CPU": 3}], [WORKER | {"GPU": 1}])


def machine(cpus, gpus=0, **others):
    return Capacity.fixed({"CPU": cpus, "GPU": gpus, **others})


@pytest.mark.parametrize(
    ("options", "needs", "capacity", "learners", "actors"),
    [
        ({}, Needs(), machine(2), "1 CPU=1 cpu", "1 CPU=1 cpu"),
        ({}, Needs(), machine(1), "1 CPU=0.5 cpu", "1 CPU=0.5 cpu"),
        ({}, Needs(), machine(64, 4), "1 CPU=1 GPU=1 cuda", "8 CPU=1 cpu"),
        ({"actors": 8}, Needs(), machine(2), "1 CPU=0.2 cpu", "8 CPU=0.2 cpu"),
        ({"device": "cpu"}, Needs(0, True), machine(64, 1), "1 CPU=1 cpu", "63 CPU=1 cpu"),
        (
            {"actors": 3},
            Needs(0.25),
            machine(8, 1),
            "1 CPU=1 GPU=0.25 cuda",
            "3 CPU=1 GPU=0.25 cpu",
        ),
        ({}, Needs(1, True), machine(8, 2), "1 CPU=1 cpu", "2 CPU=1 GPU=1 cpu"),
        (CUDA, Needs(1, True), machine(8, 3), "1 CPU=1 GPU=1 cuda", "2 CPU=1 GPU=1 cpu"),
        ({}, CHAINS, machine(2, 1), "1 cpu", "2 CPU=1 cpu"),
        (CUDA, CHAINS, machine(8, 2), "1 cpu", "2 CPU=1 GPU=1 cuda"),
        ({"learners": 2}, Needs(), machine(4, 1), "2 CPU=1 cpu", "2 CPU=1 cpu"),
        ({"learners": 2}, Needs(), machine(4, 2), "2 CPU=1 GPU=1 cuda", "2 CPU=1 cpu"),
        ({"learners": 2}, Needs(lone_learner=8), machine(6), "2 CPU=3 cpu", "0 CPU=1 cpu"),
        (
            {"actor_resources": {"cpus": 2, "dock": 1}},
            Needs(),
            machine(16, dock=3),
            "1 CPU=1 cpu",
            "3 CPU=2 dock=1 cpu",
        ),
        ({}, Needs(), BUSY, "1 CPU=1 cpu", "2 CPU=1 cpu"),
        ({"actors": 8} | CUDA, Needs(), BUSY, "1 CPU=1 GPU=1 cuda", "8 CPU=1 cpu"),
        ({}, Needs(), GROWING, "1 CPU=1 cpu", "1 CPU=1 cpu"),
        ({"actors": 60} | CUDA, Needs(), GROWING, "1 CPU=1 GPU=1 cuda", "60 CPU=1 cpu"),
    ],
)
def test_roles_fit_the_resources(options, needs, capacity, learners, actors):
    def text(count, resources, device):
        return " ".join(
            [str(count), *(f"{k}={n:g}" for k, n in sorted(resources.items()) if n), device]
        )

    plan = Placement.plan(Options(**options), needs, capacity)
    assert text(plan.learners, plan.learner, plan.device) == learners
    assert text(plan.actors, plan.actor, plan.actor_device) == actors
    again = Placement.plan(Options(**options | plan.as_options()), needs, capacity)
    assert (again.bundles(), again.device) == (plan.bundles(), plan.device)


@pytest.mark.parametrize(
    ("options", "needs", "capacity", "message"),
    [
        (
            CUDA,
            Needs(),
            machine(2),
            r"1 learner\(s\) with CPU=1, GPU=1.* 1 node\(s\) with CPU=2\.$",
        ),
        ({"actor_resources": {"CPU": 32}}, Needs(), GROWING, r"CPU=32.* 4 node\(s\) with CPU=16"),
        ({"actors": 4, "actor_resources": {"CPU": 1}}, Needs(), machine(3), "4 actor"),
        ({"actor_resources": {"dokc": 1}}, Needs(), machine(2, dock=1), "dokc=1.*dock=1"),
        ({"learners": 2} | CUDA, Needs(), GROWING, "2 learner"),
        ({"learners": 2}, CHAINS, machine(4), "Add actors"),
        ({"learners": 2, "learner_resources": {"GPU": 0.5}}, Needs(), machine(4, 1), "whole GPU"),
        ({"actor_resources": {"GPU": 1.5}}, Needs(), machine(4, 4), "whole number"),
    ],
)
def test_what_can_never_be_placed_is_refused(options, needs, capacity, message):
    with pytest.raises(InputError, match=message):
        Placement.plan(Options(**options), needs, capacity)
