"""What a trial reserves."""

from dataclasses import dataclass, replace
from typing import Any

from ...envs import InputError
from ..cluster.capacity import Capacity, Resources, reserved, room, spelled
from ..cluster.placement import Placement
from ..options import Options
from ..workflow import Needs


@dataclass(frozen=True)
class Berth:
    """A placement group, and the options of a run that fills it."""

    bundles: list[Resources]
    """The first is for the trial's own process, and the rest for its learners and actors."""
    options: dict[str, Any]

    @classmethod
    def plan(cls, options: Options, needs: Needs, capacity: Capacity) -> "Berth":
        """One process where that will do, since it packs best."""
        alone = not (options.learners > 1 or options.actor_resources or needs.many_actors)
        if options.actors == 0 or (options.actors is None and alone):
            return cls._one_process(options, needs, capacity)
        # With nothing free, every default is the least: a trial must leave room for the others.
        placement = Placement.plan(options, needs, replace(capacity, free=[]))
        return cls([{}, *placement.bundles()], placement.as_options())

    @classmethod
    def _one_process(cls, options: Options, needs: Needs, capacity: Capacity) -> "Berth":
        wants_gpu = options.wants_gpu
        asked = {"CPU": 1.0, "GPU": needs.actor_gpus or float(wants_gpu)}
        asked = reserved(asked | options.learner_resources)
        if wants_gpu and "GPU" not in asked:
            raise InputError("device=cuda needs a GPU, but learner_resources allows none.")
        if options.device.startswith("cuda:") and options.device != "cuda:0":
            raise InputError("Ray picks each trial's GPU: use device=cuda.")
        if not asked or not any(room(node, asked) for node in capacity.limit):
            raise InputError(
                f"A trial can never be placed. It asks for {spelled(asked)}. Ray has at most "
                f"{capacity}."
            )
        own = "cuda" if "GPU" in asked else "cpu"  # `auto` would find the other trials' GPUs
        device = own if options.device == "auto" else options.device
        return cls([asked], {"actors": 0, "device": device})
