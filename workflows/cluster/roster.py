"""The seats of one run, and getting the cluster to fill them."""

import secrets
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)
from torch.utils._pytree import tree_leaves

from ...actors.orders import Badge
from ...actors.store import Store
from ..crew import Blueprint
from ..shipping import Parcel
from .capacity import Resources, free_now, live_nodes, room
from .connection import listens
from .placement import Placement
from .seat import Seat, result

SHARED_BYTES = 2**20


class Roster:
    def __init__(self, blueprint: Blueprint, parcel: Parcel, placement: Placement) -> None:
        self._blueprint, self._parcel, self.placement = blueprint, parcel, placement
        self._sent = ray.put(parcel)
        self._run = f"{blueprint.name} ({secrets.token_hex(3)})"
        self._dead_nodes: set[str] = set()
        self._preparations: dict[str, Callable[[int], tuple[Any, ...]]] = {}
        self.learners = [Seat("learner", i, placement.learner) for i in range(placement.learners)]
        self.actors = [Seat("actor", i, placement.actor) for i in range(placement.actors)]
        # If the driver's node goes the run is over anyway, so there the replay outlasts any other.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        threads = max(placement.actors, placement.most_actors) + 4
        self.store = Seat("store", 0, {}, {"scheduling_strategy": here, "max_concurrency": threads})
        if not any(placement.learner.values()):  # and so do MCMC's draws
            self.learners[0].options["scheduling_strategy"] = here
        self._keep_to_bundles()

    @property
    def seats(self) -> list[Seat]:
        return [*self.learners, self.store, *self.actors]

    @property
    def learners_placed(self) -> bool:
        return all(seat.node for seat in self.learners)

    @property
    def placed(self) -> bool:
        """Whether the cluster has found room for enough of the run to work."""
        return self.learners_placed and (not self.actors or any(s.node for s in self.actors))

    def has_actor(self) -> bool:
        """Whether one is built, if any is needed."""
        return not self.actors or any(seat.built for seat in self.actors)

    def fill(self, seats: list[Seat]) -> None:
        """Those that are vacant."""
        for seat in (seat for seat in seats if seat.handle is None):
            recipe: tuple[Any, ...] = Store, self._blueprint.stream(1, seat.life), _kept
            if seat.kind == "learner":
                recipe = _unpack, self._sent, Blueprint.trainer, self.placement.device
            elif seat.kind == "actor":
                where = Badge(seat.index, seat.life), self.placement.actor_device
                recipe = _unpack, self._sent, Blueprint.actor, *where
            seat.fill(self._run, self._dead_nodes, *recipe)
            self._prepare(seat)

    def prepare(self, kind: str, call: Callable[[int], tuple[Any, ...]]) -> None:
        """Make this call to whoever fills a seat of this kind, now or later."""
        self._preparations[kind] = call
        for seat in self.seats:
            if seat.kind == kind and seat.handle is not None:
                self._prepare(seat)

    def vacate(self, seats: list[Seat]) -> None:
        for seat in seats:
            seat.vacate()

    def note_dead_nodes(self, seats: list[Seat]) -> None:
        """Among those of these seats. Ray would take a quarter of a minute to be sure."""
        suspects = {seat.node for seat in seats} - self._dead_nodes
        for node in ray.nodes():
            door = node["NodeManagerAddress"], node["NodeManagerPort"]
            if node["NodeID"] in suspects and not (node["Alive"] and listens(*door)):
                self._dead_nodes.add(node["NodeID"])
                self._sent = ray.put(self._parcel)  # or Ray may wait for that node's copy

    def make_way(self) -> None:
        """On a cluster that has shrunk, send actors away until the learners fit."""
        nodes, fit = self._live_nodes(), self.placement.room_for_actors
        if fit(list(nodes.values())) < 0:
            return
        for seat in sorted(self.actors, key=lambda seat: seat.index):
            if seat.node in nodes:
                node = nodes[seat.node]
                rest = {name: n - seat.resources.get(name, 0) for name, n in node.items()}
                if fit(list((nodes | {seat.node: rest}).values())) >= 0:
                    nodes[seat.node] = rest
                    continue
            seat.vacate()

    def fits(self) -> bool:
        """Whether the nodes that are up could hold enough of the run to work."""
        return self.placement.room_for_actors(list(self._live_nodes().values())) >= bool(
            self.actors
        )

    def grow(self) -> None:
        """Add the actors for which there is free room. It asks an autoscaler for nothing."""
        wanted = self.placement.most_actors - (count := len(self.actors))
        if wanted > 0 and all(seat.node for seat in self.seats):
            free = [node for name, node in free_now().items() if name not in self._dead_nodes]
            more = int(min(wanted, sum(room(node, self.placement.actor) for node in free)))
            self.actors += [Seat("actor", count + i, self.placement.actor) for i in range(more)]

    def _keep_to_bundles(self) -> None:
        """In a sweep's trial, the placement group ends with one for each role that reserves any."""
        group, bundles = ray.util.get_current_placement_group(), self.placement.bundles()
        if group and bundles and group.bundle_specs[-len(bundles) :] == bundles:
            seats = (seat for seat in self.seats if any(seat.resources.values()))
            for i, seat in enumerate(seats, start=group.bundle_count - len(bundles)):
                seat.options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, i)

    def _prepare(self, seat: Seat) -> None:
        if call := self._preparations.get(seat.kind):
            seat.prepare("ask", *call(seat.index))

    def _live_nodes(self) -> dict[str, Resources]:
        return {id: node for id, node in live_nodes().items() if id not in self._dead_nodes}


def _kept(weights: Any) -> Any:
    """Large weights go to the object store, whence each node fetches one copy for its actors."""
    if sum(getattr(leaf, "nbytes", 0) for leaf in tree_leaves(weights)) < SHARED_BYTES:
        return deepcopy(weights)
    return partial(result, ray.put(weights), "store")


def _unpack(parcel: Parcel, make: Callable[..., Any], *args: Any) -> Any:
    return make(parcel.open(), *args)
