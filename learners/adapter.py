"""MCMC's learner. It deals out jobs, pools what comes back, and keeps the draws."""

import math
import time
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..envs.env import Array
from ..models import Block
from ..models.block import Credit
from ..models.chains import Chains, Job, Outcome, Seen, Tuning
from .agreement import arviz
from .draws import Draws, by_chain
from .warmup import Warmup, Wishes

ROUND_SECONDS, FIRST_ROUND_CALLS, MOST_ROUND_STEPS = 0.4, 8, 4096
UNTIMED_CALL_SECONDS = 3e-4
"""Stands in for the measured time of a call where a seed must repeat exactly."""
WARMUP_SHARE, RESTART_SHARE, RESTART_STEPS = 0.4, 0.3, 2048
COMPILE_SECONDS, VARIANT_SECONDS = 5.0, 0.15
"""A first compilation takes about this long, so it waits for a run that has lasted, or will last,
as long. Further ones are cheaper, and serve each stage of warm-up that is not over at once."""
HORIZON_SECONDS = 30.0
"""Draws are thinned for no more than this ahead, since a run may be stopped early."""
SEARCH_SNAPSHOTS, SNAPSHOTS = 8, 32
PREVIEW_VALUES, PREVIEW_DRAWS = 2**20, 256


@dataclass(frozen=True)
class Schedule:
    steps: int | None
    seconds: float | None
    earlier_seconds: float
    """Used before a resume."""
    open_ended: bool
    """Whether the run will stop once it has converged, which makes `seconds` only a limit."""
    timed: bool
    compile: bool | None
    max_bytes: float
    columns: int
    """Of a draw, with its log-density."""


class Adapter:
    """One update is a round, in which every chain makes the same steps."""

    def __init__(self) -> None:
        arviz()  # imports it now, and not on the run's clock

    def begin(self, wishes: Wishes, schedule: Schedule, starts: Array) -> None:
        self.warmup, self.schedule = Warmup.at(starts, wishes), schedule
        self.draws: Draws | None = None
        self.totals: Any = Counter()
        self._seen: list[Seen] = []
        self._refusal: Any = 0
        self._origin = math.inf
        self._worked: Any = Counter()
        self._recent: Any = Counter()
        self._done, self._spent, self._long_run = 0, 0.0, False
        self._call_seconds = math.inf if schedule.timed else UNTIMED_CALL_SECONDS

    def weights(self) -> list[Job]:
        """The next round's jobs."""
        warmup, self._dealt = self.warmup, time.perf_counter()
        warming, steps = warmup.stage != "sample", self._round_steps()
        last: float
        if warming:
            snapshots = SEARCH_SNAPSHOTS if warmup.stage == "search" else SNAPSHOTS
            first, last, thin = self._done, warmup.steps, warmup.steps // snapshots
        else:
            first, last = self.totals["steps"], self.schedule.steps or math.inf
            steps, thin = self._make_room(first, int(min(steps, last - first)))
        self._steps = range(first, int(min(first + steps, last)))
        self._compiling = self._worth_compiling()
        settings = self._steps, thin, warming, warmup.gain, self._compiling
        shares = np.array_split(np.arange(len(warmup.chains)), warmup.wishes.jobs)
        return [Job(i, warmup.tuning, warmup.chains[s], *settings) for i, s in enumerate(shares)]

    def batches(self, block: Block, batch_size: int, spent: float) -> list[list[Outcome]]:
        self._spent = spent
        return [sorted(block.items["outcome"], key=lambda outcome: outcome.number)]

    def update(self, batch: list[Outcome]) -> Credit:
        warmup, steps = self.warmup, len(self._steps)
        warmup.chains = Chains.join([outcome.chains for outcome in batch])
        calls = steps * warmup.tuning.calls_per_step()
        if self.schedule.timed:
            self._call_seconds = max(outcome.seconds for outcome in batch) / calls
        self._worked[self._variant()] += calls * self._call_seconds

        counts = Counter(moves=steps * len(warmup.chains))
        for outcome in batch:
            counts.update(outcome.counts)
        warmup.trips += counts.pop("trips")
        paused = max(outcome.compile_seconds for outcome in batch)
        self._recent.update(counts, seconds=time.perf_counter() - self._dealt - paused)
        self._origin = min(self._origin, self._dealt) + paused
        self.totals.update(calls=round(calls), compile_seconds=paused)
        if warmup.stage != "sample":
            self.totals.update(warmup_steps=steps)
            self._warm(batch, steps)
            return Credit(0, 0, paused)
        self.totals.update(counts, steps=steps, compiled=steps * self._compiling)
        if draws := [outcome.draws for outcome in batch if outcome.draws is not None]:
            assert self.draws
            self.draws.add(draws)
        if self._starts_over(steps):
            lost, self.totals, self.draws = self.totals, Counter(without_draws(self.totals)), None
            self.totals.update(warmup_steps=lost["steps"])
            return Credit(steps - lost["steps"], counts["moves"] - lost["moves"], paused)
        return Credit(steps, counts["moves"], paused)

    def metrics(self) -> dict[str, float | None]:
        recent, self._recent, warmup = self._recent, Counter(), self.warmup
        if not recent:
            return {}
        return {
            "steps": self.totals["steps"],
            "warmup_steps": self.totals["warmup_steps"],
            "samples_per_second": recent["moves"] / recent["seconds"],
            "acceptance": recent["accepted"] / recent["moves"],
            "divergences": self.totals["diverged"],
            "nan_proposals": self.totals["nan"],
            "step_size": float(np.median(warmup.chains.size[:, 0])),
            "calls_per_step": warmup.tuning.calls_per_step(),
            "temperatures": warmup.rungs,
            "round_trips": warmup.trips,
        }

    def state(self) -> dict[str, Any]:
        warmup = {name: value for name, value in asdict(self.warmup).items() if name != "wishes"}
        state = {"warmup": warmup, "totals": dict(self.totals), "connected": self.warmup.connected}
        return state | ({"draws": self.draws.kept, "thin": self.draws.thin} if self.draws else {})

    def restore(self, state: dict[str, Any]) -> None:
        """A window of warm-up that was under way starts again."""
        saved, self.totals = state["warmup"], Counter(state["totals"])
        parts = {"tuning": Tuning(**saved["tuning"]), "chains": Chains(**saved["chains"])}
        self.warmup = Warmup(self.warmup.wishes, **saved | parts)
        if "draws" in state:
            self.draws = Draws(state["draws"], self.schedule.max_bytes, state["thin"])
        elif self.warmup.stage == "sample":
            self.warmup.reopen()

    def _warm(self, batch: list[Outcome], steps: int) -> None:
        warmup = self.warmup
        if seen := [outcome.seen for outcome in batch if outcome.seen]:
            self._seen.append(Seen(*map(np.concatenate, zip(*seen, strict=True))))
        self._refusal = self._refusal + sum(outcome.refusal for outcome in batch)
        self._done += steps
        rounding = np.concatenate([outcome.rounding for outcome in batch])
        spent = self._share_of_time()
        with np.errstate(over="ignore", invalid="ignore"):
            warmup.rounding = float(np.sqrt(np.square(rounding).mean()))
            if self._done == warmup.steps:
                parts = zip(*self._seen, strict=True)
                window = Seen(*(np.concatenate(part, axis=1, dtype=float) for part in parts))
                warmup.end_window(window, np.divide(*self._refusal), spent)
                self._seen, self._refusal, self._done = [], 0, 0
        if spent > WARMUP_SHARE and warmup.stage != "sample":
            warmup.hurried = True
            warmup.finish()

    def _starts_over(self, steps: int) -> bool:
        """Asked each time that the draws double, while there is time for another warm-up."""
        assert self.draws
        total, kept = self.totals["steps"], self.draws.kept
        doubled = total.bit_length() > (total - steps).bit_length()
        in_time = self._share_of_time(of_whole_run=True) < RESTART_SHARE
        if not (doubled and in_time and total >= RESTART_STEPS and len(kept) >= 2 * SNAPSHOTS):
            return False
        recent = kept[np.linspace(len(kept) // 2, len(kept) - 1, SNAPSHOTS).astype(int)]
        return self.warmup.reconsider(by_chain(recent).astype(float))

    def _share_of_time(self, of_whole_run: bool = False) -> float:
        """That is used up, of what this launch had left."""
        if not (seconds := self.schedule.seconds):
            return 0.0
        earlier, now = self.schedule.earlier_seconds, time.perf_counter() - self._origin
        return (earlier + now) / seconds if of_whole_run else now / max(seconds - earlier, 1e-9)

    def _step_seconds(self) -> float:
        return self._call_seconds * self.warmup.tuning.calls_per_step()

    def _round_steps(self) -> int:
        """Long enough to hide a round's messages, and short enough to keep to the budget."""
        seconds = min(ROUND_SECONDS, (self.schedule.seconds or math.inf) / 25)
        steps = seconds / self._step_seconds()
        if math.isinf(self._call_seconds):
            steps = FIRST_ROUND_CALLS / self.warmup.tuning.calls_per_step()
        return int(np.clip(steps, 1, MOST_ROUND_STEPS))

    def _seconds_ahead(self) -> float:
        """Of sampling, as far as the budget tells."""
        schedule, ahead = self.schedule, math.inf
        if schedule.open_ended or math.isinf(self._call_seconds):
            return 0.0
        if schedule.steps:
            ahead = (schedule.steps - self.totals["steps"]) * self._step_seconds()
        return min(ahead, (1 - self._spent) * schedule.seconds if schedule.seconds else math.inf)

    def _variant(self) -> Any:
        """A change in any of these needs another compilation."""
        tuning, chains = self.warmup.tuning, self.warmup.chains
        return tuning.kernel, tuning.dtype, tuning.scale.ndim, chains.z.shape, chains.stretch.shape

    def _worth_compiling(self) -> bool:
        if self.schedule.compile is not None:
            return self.schedule.compile
        self._long_run |= self._worked.total() + self._seconds_ahead() >= COMPILE_SECONDS
        lasting = self.warmup.stage == "sample" or self._worked[self._variant()] >= VARIANT_SECONDS
        return self._long_run and lasting

    def _make_room(self, done: int, steps: int) -> tuple[int, int]:
        """Thin as far as this round needs. Returns its steps, and the stride."""
        if self.draws is None:
            like = np.empty(
                (0, self.schedule.columns, len(self.warmup.chains)), self.warmup.tuning.dtype
            )
            self.draws = Draws(like, self.schedule.max_bytes)
        if not len(self.draws.kept):  # a first stride may be any, but a later one must double
            ahead = 1.1 * min(self._seconds_ahead(), HORIZON_SECONDS) / self._step_seconds()
            self.draws.make_room(int(min(done + ahead, self.schedule.steps or math.inf)))
        steps = min(steps, self.draws.thin * math.ceil(self.draws.capacity / 8))
        self.draws.make_room(done + steps)
        return steps, self.draws.thin

    def preview(self) -> dict[str, Any]:
        if self.draws is None or not (kept := by_chain(self.draws.kept)).size:
            return {}
        if not self.schedule.open_ended:  # nothing hangs on it, so a few chains will do
            kept = kept[: max(4, PREVIEW_VALUES // 8 // PREVIEW_DRAWS // kept.shape[2])]
        values = PREVIEW_VALUES if self.schedule.open_ended else 0
        most = max(PREVIEW_DRAWS, values // kept[:, 0].size)
        stride = max(1, kept.shape[1] // most)
        full = kept.shape[1] >= min(most, self.draws.capacity // 2)
        return {
            "draws": kept[:, ::stride].copy(order="K"),
            "full": full,
            "connected": self.warmup.connected,
        }


def without_draws(totals: dict[str, Any]) -> dict[str, Any]:
    """The totals that outlast a run's draws."""
    return {name: totals[name] for name in ("calls", "warmup_steps", "compile_seconds")}
