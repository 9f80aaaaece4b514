"""The points of a grid or random search, and their names."""

import hashlib
import itertools
import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import PurePath
from typing import Any

import numpy as np
from pydantic import Field

from ...envs import InputError
from ...envs.arguments import ARGUMENTS
from ...envs.code import names_code
from ...envs.settings import Settings, suggest
from ..options import Options

MAX_TRIALS = 5000
MAX_NAME = 120
SCALES = ("uniform", "log", "int")
RANGE = re.compile(r"([\w-]+):([-+\d.eE]*\d)\.\.([-+\d.eE]+)")
PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True)
class Choice:
    """One value of a setting."""

    value: Any
    label: str


Point = dict[str, Choice]
"""By dotted key."""


@dataclass(frozen=True)
class Range:
    """Written `uniform:0..1`, `log:1e-4..1e-2` or `int:1..10`. Both ends are included."""

    scale: str
    low: float
    high: float

    @classmethod
    def parse(cls, key: str, found: re.Match[str]) -> "Range":
        scale, given = found[1], f"{key}={found[0]}"
        if scale not in SCALES:
            raise InputError(f"{given}: there is no range {scale!r}. {suggest(scale, SCALES)}")
        try:
            low, high = map(int if scale == "int" else float, found.groups()[1:])
        except ValueError:
            kind = "whole numbers" if scale == "int" else "numbers"
            raise InputError(f"{given}: the ends must be {kind}.") from None
        if not 0 < high - low < math.inf:
            raise InputError(f"{given}: the ends must be finite, with the lower one first.")
        if scale == "log" and low <= 0:
            raise InputError(f"{given}: a log range must be above 0.")
        return cls(scale, low, high)

    def at(self, share: float) -> Choice:
        """The quantile, with no more digits than a reader needs."""
        low, width = self.low, self.high - self.low
        if self.scale == "int":
            value = low + int(share * (width + 1))
        else:
            log = self.scale == "log"
            exact = low * (self.high / low) ** share if log else low + share * width
            digits = 2 - math.floor(math.log10(min(exact, width) if log else width / 10))
            value = min(max(round(exact, digits), low), self.high)
        return Choice(value, label(value))


class Search(Settings):
    """What `sweep` varies."""

    over: Mapping[str, Any]
    seeds: Any = 1
    """A count, or a list."""
    samples: int | None = Field(default=None, ge=1, le=MAX_TRIALS)

    def expand(self, seed: int) -> tuple[list[Point], list[int]]:
        """The points and the seeds. More samples or seeds leave the earlier ones as they were."""
        axes = dict(flattened(self.over))
        if "seed" in axes and not np.array_equal(self.seeds, 1):
            raise InputError("seed is swept and seeds is set. Keep one of them.")
        given = axes.pop("seed", self.seeds)
        listed = range(seed, seed + int(given)) if isinstance(given, Integral) else given
        if not _is_list(listed):
            raise InputError(f"seeds={given!r:.80} must be 1 or more, or a list such as [4,7].")
        seeds = [Options(seed=choice.value).seed for choice in _choices("seeds", listed)]
        parsed = {key: _axis(key, values) for key, values in axes.items()}
        if self.samples:
            _require_few(self.samples * len(seeds))
            return _draws(parsed, self.samples, seed), seeds
        lists = {key: axis for key, axis in parsed.items() if isinstance(axis, list)}
        for key in parsed.keys() - lists:
            raise InputError(f"{key} is a range, which has no grid. Set samples, or list values.")
        _require_few(math.prod(map(len, lists.values())) * len(seeds))
        grid = itertools.product(*lists.values())
        return [dict(zip(lists, choices, strict=True)) for choices in grid], seeds


def flattened(over: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """`{"env": {"side": x}}` means `{"env.side": x}`."""
    for key, values in over.items():
        dotted = f"{prefix}{key}"
        yield from flattened(values, f"{dotted}.") if type(values) is dict else [(dotted, values)]


def spelled(point: Point) -> str:
    return " ".join(f"{key}={choice.label}" for key, choice in point.items())


def folder_name(point: Point, seed: int) -> str:
    """Such as `env.side=8,lr=0.001,seed=0`. One that had to be altered gets a digest."""
    pairs = [(key, point[key].label) for key in sorted(point)]
    safe = partial(re.sub, r"[^A-Za-z0-9_.,+-]+", "_")
    name = "".join(f"{safe(key)}={safe(text)}," for key, text in pairs)
    if len(name) > MAX_NAME or any(safe(text) != text for pair in pairs for text in pair):
        digest = hashlib.sha256(ascii(pairs).encode()).hexdigest()[:8]
        name = f"{name[:MAX_NAME].rstrip(',')},{digest},"
    return f"{name}seed={seed}"


def label(value: Any) -> str:
    """A value as it would be typed, or the name of code, a file or a class: a project may move."""
    if isinstance(value, bool | None):
        return "null" if value is None else str(value).lower()
    if names_code(value):
        return str(value.rpartition(":")[2])
    if isinstance(value, (*PLAIN, PurePath)):
        return path.name if (path := PurePath(str(value))).is_absolute() else str(value)
    if isinstance(value, list | tuple):
        return ",".join(map(label, value))
    if isinstance(value, dict):
        return ",".join(f"{key}={label(inner)}" for key, inner in value.items())
    if isinstance(value, partial):
        return f"{label(value.func)}({label(value.keywords)})"
    if arguments := arguments_of(value):
        return f"{type(value).__name__}({label(arguments)})"
    name = getattr(value, "__name__", None)
    return name.strip("<>") if isinstance(name, str) else type(value).__name__


def arguments_of(built: Any) -> dict[str, Any] | None:
    """What settings or an environment were built with. Other objects keep no record."""
    if isinstance(built, Settings):
        return {name: value for name, value in built if name in built.model_fields_set}
    return getattr(built, "__dict__", {}).get(ARGUMENTS)


def _axis(key: str, given: Any) -> list[Choice] | Range:
    found = RANGE.fullmatch(given) if isinstance(given, str) else None
    return Range.parse(key, found) if found else _choices(key, given)


def _choices(key: str, given: Any) -> list[Choice]:
    """Objects that share a name, such as two lambdas, are numbered from the second on."""
    if not _is_list(given):
        raise InputError(
            f"{key}={given!r:.80} gives nothing to sweep. List its values, as in [1, 2], or give "
            "a range, as in 'log:1e-4..1e-2'."
        )
    _require_few(len(given))
    choices: list[Choice] = []
    seen: Counter[str] = Counter()
    for value in (one.item() if isinstance(one, np.generic) else one for one in given):
        seen[text := label(value)] += 1
        if seen[text] > 1 and _is_plain(value) and repr(value) in (repr(c.value) for c in choices):
            raise InputError(f"{key} lists {text} twice. To repeat a trial, set seeds.")
        choices.append(Choice(value, text if seen[text] == 1 else f"{text}-{seen[text]}"))
    return choices


def _is_list(given: Any) -> bool:
    is_sequence = isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)
    return is_sequence and len(given[:1]) > 0


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in PLAIN


def _draws(axes: dict[str, list[Choice] | Range], samples: int, seed: int) -> list[Point]:
    """Distinct points, so fewer than asked if the space has fewer."""
    streams = {key: random.Random(f"{seed} {key}") for key in axes}
    points: dict[str, Point] = {}
    for _ in range(50 * samples):
        point = {key: _at(axis, streams[key].random()) for key, axis in axes.items()}
        points[spelled(point)] = point
        if len(points) == samples:
            break
    return list(points.values())


def _at(axis: list[Choice] | Range, share: float) -> Choice:
    return axis.at(share) if isinstance(axis, Range) else axis[int(share * len(axis))]


def _require_few(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"This search has {trials:,} trials, over the limit of {MAX_TRIALS:,}. Use fewer "
            "values or seeds, or draw from them with samples."
        )
