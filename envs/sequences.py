"""Strings of a fixed length, written from left to right."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, PrivateAttr, field_validator, model_validator

from .alphabet import SpellingError, decode, encode
from .env import Array, Env
from .errors import InputError
from .measurements import Measurements, Scale, read_measurements
from .reward import RewardSetting
from .settings import Settings
from .table import Column

MAX_LENGTH = 1024
MAX_LETTERS = 255


class Sequences(Settings, Env):
    """Strings over an alphabet, scored by one of `reward`, `log_reward` and `table`.

    The target is R = max(factor · score^exponent, floor).
    """

    alphabet: str = ""
    """The letters, such as `ACGT`. A table supplies its own, in capitals."""
    length: int = Field(default=0, ge=0)
    """Letters in each sequence. A table supplies its own."""
    reward: RewardSetting | None = None
    """A function from a list of strings to scores >= 0, or a `Reward`."""
    log_reward: RewardSetting | None = None
    """Like `reward`, but returns logarithms, which may be negative or -inf."""
    table: Path | None = None
    """A CSV or TSV file of measurements. A sequence without a row scores 0."""
    key: Column | list[Column] | None = None
    """The table's column of sequences. With several, each sequence takes its row's score."""
    score: Column | None = None
    """The table's column of scores. Like `key`, needed only where there is a choice."""
    scale: Scale | None = None
    """For a table's scores: `minmax` onto 0 to 1, `clip` negatives to 0, or `exp`."""
    skip_blank: bool = False
    """Treat a table's rows without a score as not measured, instead of refusing them."""
    exponent: float = Field(default=1.0, gt=0)
    """Above 1, samples lean towards the best scores."""
    factor: float = Field(default=1.0, gt=0)
    """Multiplies every reward, which moves log Z but not the samples."""
    floor: float = Field(default=0.0, ge=0)
    """The least reward of any sequence."""

    _measurements: Measurements | None = PrivateAttr(None)

    @field_validator("alphabet", mode="before")
    @classmethod
    def _letters(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and all(len(str(letter)) == 1 for letter in given):
            given = "".join(map(str, given))
        if isinstance(given, str) and (len(set(given)) < len(given) or "\0" in given):
            raise InputError(f"{given!r} must list each letter once")
        return given

    @field_validator("table")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(source is not None for source in (self.reward, self.log_reward, self.table)) != 1:
            raise InputError("Sequences needs exactly one of reward, log_reward and table.")
        if self.table is None and (self.key or self.score or self.scale or self.skip_blank):
            raise InputError("key, score, scale and skip_blank apply to a table only.")
        if len(self.alphabet) <= MAX_LETTERS and self.table and not self._measurements:
            keys = self.key if isinstance(self.key, list) else [self.key] if self.key else []
            found = self._measurements = read_measurements(
                self.table,
                keys,
                self.score,
                self.alphabet,
                self.length,
                self.scale,
                self.skip_blank,
            )
            self.__dict__.update(alphabet=found.alphabet, length=found.length)
        if not (2 <= len(self.alphabet) <= MAX_LETTERS and 1 <= self.length <= MAX_LENGTH):
            raise InputError(
                f"Sequences needs an alphabet of 2 to {MAX_LETTERS} letters and a length of 1 to "
                f"{MAX_LENGTH}, but has {len(self.alphabet)} letters and length {self.length}."
            )
        return self

    @cached_property
    def levels(self) -> int:
        return len(self.alphabet) + 1  # the last code marks a place not yet written

    def start(self) -> Array:
        return np.full(self.length, len(self.alphabet), dtype=np.uint8)

    def forward_mask(self, states: Array) -> Array:
        finished = states[:, -1:] != len(self.alphabet)
        return np.asarray(finished == (np.arange(self.levels) == len(self.alphabet)))

    def step(self, states: Array, actions: Array) -> tuple[Array, Array]:
        children = states.copy()
        children[np.arange(len(states)), (states == len(self.alphabet)).argmax(axis=1)] = actions
        return children, np.zeros_like(actions)

    def backward_mask(self, states: Array) -> Array:
        return np.asarray(states[:, :1] != len(self.alphabet))

    def unstep(self, states: Array, actions: Array) -> tuple[Array, Array]:
        last = np.arange(len(states)), (states != len(self.alphabet)).sum(axis=1) - 1
        parents = states.copy()
        parents[last] = len(self.alphabet)
        return parents, states[last].astype(np.int64)

    def to_objects(self, states: Array) -> list[str]:
        return decode(states, self.alphabet)

    def to_states(self, objects: Any) -> Array:
        if isinstance(objects, str) or not all(isinstance(one, str) for one in objects):
            raise InputError(f"Sequences expects a list of strings, not {objects!r:.80}")
        try:
            return encode(list(objects), self.alphabet, self.length)
        except SpellingError as error:
            raise InputError(f"Sequence {error.index + 1}: {error}.") from None

    def scoring(self) -> tuple[Callable[..., Any] | Any, bool]:
        return (self._measurements, True) if self._measurements else super().scoring()

    def log_target(self, log_scores: Array) -> Array:
        log_floor = np.log(self.floor) if self.floor else -np.inf
        return np.asarray(np.maximum(np.log(self.factor) + self.exponent * log_scores, log_floor))

    def known_states(self) -> Array | None:
        return self._measurements.positive if self._measurements else None

    def about(self) -> str | None:
        return self._measurements.about() if self._measurements else None

    def fingerprint(self) -> str | None:
        return self._measurements.digest() if self._measurements else None
