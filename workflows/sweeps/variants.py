"""The workflow at each point of a search, built and checked before anything starts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...envs import InputError
from ...envs.arguments import NOT_SAVED
from ..cluster.capacity import Capacity
from ..config import PATH_KEYS, TYPED_KEYS, Config
from ..continuity import require_same_settings
from ..folder import RunFolder
from ..kinds import describe, kind_of, parse
from ..options import Options
from ..workflow import Needs, Workflow
from .packing import Berth
from .search import Point, arguments_of, spelled

OF_THE_WHOLE = ("address", "quiet", "workflow")


@dataclass(frozen=True, eq=False)
class Variant:
    """What the seeds of one point share."""

    point: Point
    workflow: Workflow
    options: Options

    def inspect(self, saved: RunFolder | None) -> Needs:
        """Check the problem as `run` would, and that it is still that of a saved trial."""
        with _blaming(self.point):
            elsewhere = self.options.model_copy(update={"actors": None})  # not on our devices
            supervisor = kind_of(self.workflow).supervisor(self.workflow, elsewhere)
            if saved:
                before, now = saved.config(), describe(self.workflow, self.options)
                for key in (*type(self.workflow).model_fields, "steps", "seconds"):
                    if key not in PATH_KEYS:  # data may move: it is known by its digest
                        require_same_settings((key,), before, now)
                supervisor.require_same(saved.checkpoint()["problem"])
        return supervisor.roles.needs

    def berth(self, needs: Needs, capacity: Capacity) -> Berth:
        with _blaming(self.point):
            return Berth.plan(self.options, needs, capacity)


def variants(config: Config, points: Sequence[Point]) -> Iterator[Variant]:
    """Points that agree on the environment or target share one, so a table is read once."""
    for key in points[0].keys() & OF_THE_WHOLE:
        raise InputError(f"{key} belongs to the whole sweep, so it cannot be swept.")
    built: dict[str, Config] = {}
    for point in points:
        own = {key: one for key, one in point.items() if key.partition(".")[0] in TYPED_KEYS}
        known = built.get(spelled(own), {})
        changes = {key: one.value for key, one in point.items() if not (known and key in own)}
        with _blaming(point):
            workflow, options = parse(changed(config | known, changes))
        built[spelled(own)] = {key: value for key, value in workflow if key in TYPED_KEYS}
        yield Variant(point, workflow, Options(**options))


def changed(holder: Any, changes: dict[str, Any], name: str = "") -> Any:
    """A mapping, settings or an environment, built anew with other values at dotted keys."""
    if holder is None or (name in TYPED_KEYS and isinstance(holder, str)):
        holder = {"type": holder} if holder else {}
    if (held := holder if isinstance(holder, dict) else arguments_of(holder)) is None:
        raise InputError(f"{name} has no settings to change. Sweep {name} itself over a list.")
    held = held | {key: value for key, value in changes.items() if "." not in key}
    for outer in {key.partition(".")[0] for key in changes if "." in key}:
        within = (key for key in changes if key.startswith(f"{outer}."))
        inner = {key.partition(".")[2]: changes[key] for key in within}
        held[outer] = changed(held.get(outer), inner, outer)
    if isinstance(holder, dict):
        return held
    for key in (key for key, value in held.items() if type(value) is str and value == NOT_SAVED):
        raise InputError(
            f"{name} cannot be built again, since it keeps no record of its {key}. Sweep {name} "
            "itself over a list."
        )
    try:
        return type(holder)(**held)
    except TypeError as error:
        raise InputError(f"{name}: {error}") from None


@contextmanager
def _blaming(point: Point) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"With {spelled(point)}: {error}" if point else str(error)) from None
