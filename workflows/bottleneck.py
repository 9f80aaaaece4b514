"""Names what holds a run back, and the setting that would relieve it."""

import math
from typing import Any

from ..actors.pace import Pace

BUSY, IDLE = 0.15, 0.3
"""A role that waits for less than the first share of its time is busy; for more than the second,
idle."""
STORE_BUSY, REPLAYING = 0.7, 0.5
"""A share of a CPU; and the replay ratio above which fresh samples are lacking."""
MOST_GROWTH = 4
"""Advice multiplies a setting by no more than this."""


def bottleneck(pace: Pace, device: str, figures: dict[str, Any]) -> str:
    """The role, a colon, and the advice; from `Meter.overall`."""
    learner, actors = figures["learner_waiting"], figures["actors_waiting"]
    gpu = "device=cuda, " if device == "cpu" else ""
    faster = f"Try {gpu}a smaller network, or for a large one more learners."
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
    working = max(figures["actors_working"], 1)
    if learner < BUSY:
        if (figures["replay_ratio"] or 0) > REPLAYING:
            return f"actors: the learner fills its time with replay. {_more(2 * working)}"
        return f"learner: it works {1 - learner:.0%} of the time, actors {1 - actors:.0%}. {faster}"
    waits = f"the learner waits {learner:.0%} of the time, actors {actors:.0%}"
    if actors > BUSY and not pace.replay and 2 * figures["lag_max"] >= pace.max_lag:
        looser = max(MOST_GROWTH * pace.max_lag, 16)
        return f"lag: {waits}. Try max_lag={looser}, if learning bears older samples."
    if actors > IDLE:
        return f"messages: {waits}. Try a larger batch_size, or fewer actors if they share CPUs."
    return f"actors: {waits}. {_more(working / max(1 - learner, 1 / MOST_GROWTH))}"


def _more(actors: float) -> str:
    return f"Try actors={math.ceil(actors)}, with CPUs for them."
