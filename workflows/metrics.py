"""Every metric, defined once for the terminal, TensorBoard, Prometheus and the manual."""

from typing import NamedTuple


class Metric(NamedTuple):
    group: str
    meaning: str
    shown: str = ""
    """In the terminal. A bare `{}` gives a whole number, or two digits of a small one."""


_GROUPS: dict[str, dict[str, tuple[str, ...]]] = {
    "throughput": {
        "samples_per_second": (
            "Fresh samples learned from; for MCMC, steps of all chains",
            "{} samples/s",
        ),
        "samples_per_actor_second": ("The same, for each actor at work", "({} an actor)"),
        "updates_per_second": ("Updates; for MCMC, rounds", "{} updates/s"),
        "states_per_second": ("States along a GFlowNet's fresh trajectories",),
    },
    "pipeline": {
        "lag": ("Updates between the weights that made a sample and its use", "lag {:.0f}"),
        "lag_max": ("The most for any sample",),
        "store_fill": ("The share of the store's queue that is in use", "store {:.0%}"),
        "store_busy": ("The share of a CPU that the store's process uses",),
        "replay_ratio": ("Replayed samples for each fresh one", "replay {:.1f}"),
        "learner_waiting": ("The share of its time spent without samples", "learner idle {:.0%}"),
        "actors_waiting": ("The share of their time spent without an order", "actors idle {:.0%}"),
        "actors_working": ("Actors that have joined, and are not lost",),
        "restarts": ("Actors, stores and learners that were replaced", "restarts {:.0f}"),
    },
    "totals": {
        "train_seconds": ("Time that counts against the budget", "{:.0f} s"),
        "samples": ("Fresh samples", "{:,} samples"),
        "replayed": ("Samples that were used again",),
        "dropped": ("Samples that came too late to use",),
        "scored": ("Objects given to the reward",),
        "failed": ("Those of them that were skipped", "{:,} failed"),
        "warmup_steps": ("Of each chain", "warm-up {:,}"),
        "steps": ("Of each chain, after warm-up", "steps {:,}"),
    },
    "quality": {
        "loss": ("The mean over recent updates", "loss {:.2g}"),
        "tv": ("Exact total variation from the target", "TV {:.3f}"),
        "log_z_learned": ("The model's own log Z", "log Z {:.2f}"),
        "mean_reward": ("Exact, under the sampler",),
        "best_log_reward": ("Of any object met",),
        "distinct": ("Different objects met",),
        "rhat_max": ("Over all parameters", "R-hat {:.3f}"),
        "ess_min": ("Of a thinned share of the draws", "ESS ≥ {:,.0f}"),
        "acceptance": ("The share of recent proposals that were accepted",),
        "divergences": ("Trajectories that diverged",),
        "nan_proposals": ("Proposals at which the target had no value",),
        "validation_log_likelihood": ("Nats for each row", "validation log-likelihood {:.3f}"),
        "validation_contrast": ("A score that needs no Z", "validation contrast {:.4f}"),
        "rollbacks": ("Returns to earlier weights after a divergence", "{:.0f} rollbacks"),
    },
    "kernel": {
        "step_size": ("Of a typical chain",),
        "calls_per_step": ("Of the target",),
        "temperatures": ("Rungs of parallel tempering", "rungs {}"),
        "round_trips": ("From the top rung to the bottom",),
    },
}
METRICS = {
    name: Metric(group, *entry)
    for group, entries in _GROUPS.items()
    for name, entry in entries.items()
}
THROUGHPUT, PIPELINE = tuple(_GROUPS["throughput"]), tuple(_GROUPS["pipeline"])
FLOW = THROUGHPUT + PIPELINE
"""Every workflow logs those of these that apply to it."""
PER_ACTOR, BY_ACTOR = "samples_per_actor_second", "actor_samples_per_second"
"""The mean; and each actor's part of `samples_per_second`, as a dict by the actor's number."""

CHARTS = {
    "samples_per_second": "Samples per second",
    BY_ACTOR: "Samples per second, by actor",
    "updates_per_second": "Updates per second",
    "learner_waiting": "Share of time the learner waits",
    "actors_waiting": "Share of time actors wait",
    "lag": "Lag in updates",
    "store_fill": "Store fill",
    "replay_ratio": "Replay ratio",
    "restarts": "Restarts",
}
"""The titles on the throughput page. TensorBoard gives a run one colour, so a chart has one
metric."""
