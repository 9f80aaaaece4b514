"""`sweep`."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from ...envs import HeadraceError, InputError
from ..api import PathLike, check_options
from ..cluster.capacity import Capacity
from ..config import Config
from ..folder import RunFolder
from ..kinds import kind_of
from ..options import Options
from ..workflow import Needs, Workflow
from .folder import TRIALS, SweepFolder
from .packing import Berth
from .result import SweepResult, Trial
from .search import Search, arguments_of, folder_name
from .variants import Variant, variants


def sweep(
    workflow: Workflow,
    over: Mapping[str, Any] | None = None,
    *,
    seeds: int | Sequence[int] = 1,
    samples: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    **options: Any,
) -> SweepResult:
    """Run a workflow at each point of a search, once for each seed, and print a table.

    `over` maps a setting or an option of `run`, such as `lr`, `env.side` or `steps`, to a list of
    values. Every combination is run, unless `samples` asks for that many at random: then a setting
    may also have a range, such as `"uniform:0..1"`, `"log:1e-4..1e-2"` or `"int:1..10"`.

    Each trial is a run folder in `out`. One that fails does not end the rest. `resume` skips the
    finished trials and continues the others. `options` are those of `run`.
    """
    kind, quiet = kind_of(workflow), check_options(workflow, options, "sweep()").quiet
    config = {"workflow": kind.name, **(arguments_of(workflow) or {}), **options}
    search = Search(over=over or {}, seeds=seeds, samples=samples)
    result = conduct(config, search, out, resume)
    if not quiet:
        print(result.report())
    elif any(trial.status != "finished" for trial in result.trials):
        warnings.warn(f"{result!r}: the causes are in {TRIALS}.", stacklevel=2)
    return result


def conduct(config: Config, search: Search, out: PathLike | None, resume: bool) -> SweepResult:
    """A sweep of the settings that `parse` takes."""
    whole = Options(**{key: config[key] for key in ("seed", "address", "quiet") if key in config})
    points, seeds = search.expand(whole.seed)
    built = list(variants(config, points))
    _require_tune()
    folder = SweepFolder.at(out)
    trials = [
        Trial(name := folder_name(variant.point, seed), folder / name, seed, variant)
        for variant in built
        for seed in seeds
    ]
    result, say = SweepResult(folder, trials), partial(_say, whole.quiet)
    with folder.claimed([trial.name for trial in trials], resume):
        needs = {same[0].variant: _inspect(same, resume) for same in result.by_point()}
        if not all(trial.done for trial in trials):
            _train(result, folder, needs, whole.address, say)
        result.save()
    return result


def _inspect(seeds: list[Trial], resume: bool) -> Needs:
    """Read how far the trials of one point have come, and check that they can go on."""
    begun = [trial for trial in seeds if RunFolder(trial.path).holds_run]
    if begun and not resume:
        raise InputError(f"{begun[0].path} already holds a run. Choose another out, or resume.")
    for trial in begun:
        trial.refresh()
    return seeds[0].variant.inspect(RunFolder(begun[0].path) if begun else None)


def _train(
    result: SweepResult,
    folder: SweepFolder,
    needs: dict[Variant, Needs],
    address: str | None,
    say: Callable[[str], None],
) -> None:
    from ..cluster.connection import connected, would_embed  # these import Ray
    from ..shipping import Parcel
    from .trainable import Job
    from .tuning import require_shared, run_trials

    left = [trial for trial in result.trials if not trial.done]
    places = {variant: i for i, variant in enumerate(dict.fromkeys(t.variant for t in left))}
    parcel = Parcel.of([variant.workflow for variant in places])

    def pack(capacity: Capacity) -> dict[Variant, Berth]:
        return {variant: variant.berth(needs[variant], capacity) for variant in places}

    if would_embed(address):
        pack(Capacity.embedded())  # refuse what cannot work before Ray starts
    with connected(address):
        berths = pack(Capacity.of_cluster())
        folder.begin([trial.name for trial in result.trials])
        require_shared(folder)
        say(f"Running {len(left)} of {len(result.trials)} trials in {folder.path}")
        jobs = [Job.of(trial, places[trial.variant], berths[trial.variant]) for trial in left]
        try:
            run_trials(folder, parcel, left, jobs, say)
        except (KeyboardInterrupt, SystemExit):
            for trial in left:
                trial.refresh()
            result.save()
            say(
                f"Stopped. To go on, repeat the sweep with --resume or resume=True in {folder.path}"
            )
            raise


def _say(quiet: bool, text: str) -> None:
    if not quiet:
        print(text, file=sys.stderr)


def _require_tune() -> None:
    try:
        import_module("ray.tune")
    except ImportError as error:
        raise HeadraceError(
            "A sweep needs Ray Tune, which is the extra `sweep`. In a clone of Headrace, run: "
            "pip install '.[sweep]'"
        ) from error
