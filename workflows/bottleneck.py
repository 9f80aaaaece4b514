"""Names what holds a run back, and the setting that would relieve it."""

import math
from typing import Any

from ..actors.pace import Pace

BUSY, IDLE = 0.15, 0.3
"""A role that waits for less than the first share of its time is busy; for more than the second,
idle."""
STORE_BUSY = 0.7


def bottleneck(pace: Pace, device: str, figures: dict[str, Any]) -> str:
    """The role, a colon, and the advice; from `Meter.overall`."""
    learner, actors = figures["learner_waiting"], figures["actors_waiting"]
    working = max(figures.get("actors_working", 0), 1)
    faster = "device=cuda, or for a large network more learners"
    faster = f"Try {faster if device == 'cpu' else 'more learners, or a smaller network'}."
    if not pace.fed:
        return f"learner: it makes its own batches. {faster}"
    if not pace.actors:
        if learner > IDLE:
            return f"sampling: it takes {learner:.0%} of this one process. Leave out actors=0."
        return f"learner: it takes {1 - learner:.0%} of this one process. {faster}"
    if figures["store_busy"] > STORE_BUSY:
        return f"store: it uses {figures['store_busy']:.0%} of a CPU. More actors would not help."
    if pace.dealt:
        if actors < IDLE:
            return "actors: they are busy with chains. More actors, on more CPUs, run more chains."
        return (
            f"rounds: actors wait {actors:.0%} of the time, for messages or for the slowest of "
            "them. Try fewer actors, each with a CPU, or more chains."
        )
    if learner < BUSY and (actors > BUSY or not pace.replay):
        return f"learner: actors wait for it {actors:.0%} of the time. {faster}"
    if actors > IDLE:
        if pace.replay:
            return f"learner: actors wait {actors:.0%} of the time. Try a lower replay."
        return (
            f"lag: the learner waits {learner:.0%} of the time and actors {actors:.0%}. Try a "
            "larger max_lag or batch_size."
        )
    enough = math.ceil(working / max(1 - learner, 0.25)) if learner > BUSY else 2 * working
    why = f"waits {learner:.0%} of the time" if learner > BUSY else "fills its time with replay"
    return f"actors: the learner {why}. Try actors={enough}, with CPUs for them."
