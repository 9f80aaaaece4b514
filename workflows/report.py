"""What the command line prints when a run ends."""

import shlex
from typing import Any

from .config import code_in
from .folder import CONFIG, EVENTS, PICTURE, RunFolder

FEW_EFFECTIVE_SAMPLES = 30


def report(folder: RunFolder) -> str:
    """The headline figures, and the commands to try next."""
    summary = folder.summary()
    rows = _figures(summary) | {"Picture": str(folder.path / PICTURE)}
    lines = [f"{name:12} {text}" for name, text in rows.items()]
    commands = _next_commands(folder, summary["train_seconds"])
    return "\n".join([*lines, "", "Next:", *(f"  {command}" for command in commands)])


def _figures(summary: dict[str, Any]) -> dict[str, str]:
    def show(name: str, form: str = ".4f") -> str:
        return "unknown" if summary.get(name) is None else format(summary[name], form)

    work = f"{show('steps', ',')} updates on {show('samples', ',')} samples"
    rows = {"Trained": f"{work} in {show('train_seconds', '.1f')} s"}
    log_z, mean_reward = f"{show('log_z')} ± {show('log_z_se')}", show("mean_reward", ".4g")
    if "tv" in summary:
        rows["Exact TV"] = show("tv")
        log_z += f" (exact {show('log_z_exact')})"
        mean_reward += f" (target {show('mean_reward_target', '.4g')})"
    elif summary["log_z_ess"] < FEW_EFFECTIVE_SAMPLES:
        log_z += f" (rough, and likely too low: {show('log_z_ess', '.0f')} effective samples)"
    best = [f"{one['object']} (log R {one['log_reward']:.3g})" for one in summary["best"][:3]]
    rows |= {
        "log Z": log_z,
        "Mean reward": mean_reward,
        "Distinct": f"{show('distinct', ',')} objects seen",
        "Best": ", ".join(best),
    }
    if summary["failed"]:
        rows["Failed"] = f"{show('failed', ',')} objects, listed in summary.json"
    return rows


def _next_commands(folder: RunFolder, seconds: float) -> list[str]:
    config, path = folder.config(), shlex.quote(str(folder.path))
    trust = f" --config {shlex.quote(str(folder.path / CONFIG))}"
    to_load = trust if code_in({"env": config["env"]["type"], "net": config["network"]}) else ""
    to_resume = trust if code_in(config) else ""
    return [
        f"headrace sample {path} -n 1000 -o samples.csv{to_load}",
        f"headrace score {path} samples.csv{to_load}",
        f"headrace resume {path} seconds={max(2 * round(seconds), 2)}{to_resume}",
        f"tensorboard --logdir {shlex.quote(str(folder.path / EVENTS))}",
    ]
