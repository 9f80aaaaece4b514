"""How many actors a run has, and what each role reserves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...envs import InputError
from ..options import MAX_ACTORS, Options
from ..workflow import Needs
from .capacity import Capacity, Resources, reserved, room, spelled, total

DEFAULT_MAX_ACTORS = 8


@dataclass(frozen=True)
class Placement:
    actors: int
    actor: Resources
    learners: int
    learner: Resources
    device: str = "cpu"
    """The learners'."""
    actor_device: str = "cpu"
    most_actors: int = 0
    """If this is more than `actors`, the run adds actors as CPUs become free."""

    @classmethod
    def plan(cls, options: Options, needs: Needs, capacity: Capacity) -> "Placement":
        """Roles whose CPUs are not given get one each, or shares if there can never be enough."""
        _refuse_misuse(options, needs)
        wants_gpu = options.wants_gpu
        gpus = needs.actor_gpus or float(wants_gpu and needs.light_learner)
        actor = {"CPU": 1.0, "GPU": gpus} | options.actor_resources
        learner = {"CPU": _learner_cpus(options, needs, capacity)} | options.learner_resources
        plan = cls(options.actors or 0, actor, options.learners, learner)
        if needs.lone_learner:
            plan = replace(plan, actors=0)
        elif options.actors is None:
            most = MAX_ACTORS if needs.many_actors else DEFAULT_MAX_ACTORS
            kept = replace(plan, learner={"GPU": float(wants_gpu and not gpus % 1)} | learner)
            fit = (plan if needs.light_learner else kept).room_for_actors(capacity.free)
            plan = replace(
                plan, actors=int(max(1, min(fit, most))), most_actors=most * needs.elastic
            )
        plan = plan._with_devices(options, needs, capacity)
        for parts in range(1, plan.actors + plan.learners + 1):
            shared = plan._sharing_cpus(parts, options)
            if shared.room_for_actors(capacity.limit) >= plan.actors:
                return shared
        raise InputError(
            f"This run can never be placed. It asks for {plan}. Ray has at most {capacity}."
        )

    def __str__(self) -> str:
        roles = (self.learners, "learner", self.learner), (self.actors, "actor", self.actor)
        return ", and ".join(f"{n} {role}(s) with {spelled(r)}" for n, role, r in roles if n)

    def bundles(self) -> list[Resources]:
        """For a placement group that is to hold the run."""
        asked = [self.learner] * self.learners + [self.actor] * self.actors
        return [*filter(None, map(reserved, asked))]

    def as_options(self) -> dict[str, Any]:
        """The options that give this placement on any cluster that can hold it."""
        return {
            "actors": self.actors or None,
            "actor_resources": self.actor,
            "learner_resources": self.learner,
        }

    def room_for_actors(self, nodes: Sequence[Resources]) -> float:
        """How many fit beside the learners; −1 if those do not."""
        fit, left = 0.0, self.learners
        for node in sorted(nodes, key=lambda node: room(node, self.actor)):
            left -= (taken := int(min(left, room(node, self.learner))))
            rest = {name: n - taken * self.learner.get(name, 0) for name, n in node.items()}
            fit += room(rest, self.actor)
        return -1 if left else fit

    def _with_devices(self, options: Options, needs: Needs, capacity: Capacity) -> "Placement":
        """`auto` takes GPUs that are free now. It neither waits for one nor has one started."""
        asked, wants_gpu = options.device, options.wants_gpu
        on_gpu = self.actor["GPU"] and needs.chains and asked != "cpu"
        plan = replace(self, actor_device="cuda" if on_gpu else "cpu")
        if needs.light_learner:
            return plan
        nodes = capacity.limit if wants_gpu else capacity.free
        spare = round(total(nodes, "GPU") - self.actors * self.actor["GPU"], 4)
        if self.learners == 1 and self.actor["GPU"] and 0 < spare < 1:
            gpus = spare  # what the actors' fractions leave
        else:
            gpus = float(wants_gpu or spare >= self.learners)
        learner = {"GPU": gpus if wants_gpu or asked == "auto" else 0.0} | self.learner
        if wants_gpu and not learner["GPU"]:
            raise InputError("device=cuda needs a GPU, but learner_resources allows none.")
        device = "cuda" if learner["GPU"] and (wants_gpu or asked == "auto") else asked
        if device == "cuda" and "CPU" not in options.learner_resources:
            learner["CPU"] = 1.0
        return replace(plan, learner=learner, device="cpu" if device == "auto" else device)

    def _sharing_cpus(self, parts: int, options: Options) -> "Placement":
        """A share of 1/parts packs into whole CPUs, and so onto nodes of any size."""

        def shared(resources: Resources, given: Resources) -> Resources:
            cpus = math.floor(resources["CPU"] / parts * 10_000) / 10_000
            return resources | {"CPU": given.get("CPU", cpus)}

        return replace(
            self,
            actor=shared(self.actor, options.actor_resources),
            learner=shared(self.learner, options.learner_resources),
        )


def _learner_cpus(options: Options, needs: Needs, capacity: Capacity) -> float:
    if not needs.lone_learner:
        return float(not needs.light_learner)
    largest = max((node.get("CPU", 0) for node in capacity.free), default=0)
    each = total(capacity.free, "CPU") / options.learners
    return float(max(1, int(min(needs.lone_learner, largest, each))))


def _refuse_misuse(options: Options, needs: Needs) -> None:
    if options.device.startswith("cuda:") and options.device != "cuda:0":
        raise InputError("Ray picks the GPU: use device=cuda, and CUDA_VISIBLE_DEVICES to steer.")
    if needs.light_learner and options.learners > 1:
        raise InputError("MCMC has no gradient to share among learners. Add actors instead.")
    if options.learners > 1 and 0 < options.learner_resources.get("GPU", 0) < 1:
        raise InputError("Several learners need a whole GPU each: NCCL cannot share one.")
