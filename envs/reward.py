"""Calling the user's reward: in batches, under a deadline, with its answers checked."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from .code import Code, load_code, name_code
from .env import Array, Env
from .errors import InputError, RewardError, own_traceback
from .settings import Settings

MAX_FAILURES_IN_A_ROW = 200


class Reward(Settings):
    """A scorer that is slow to load. It is built once in each actor and never pickled."""

    factory: Code = Field(kw_only=False)
    """Takes no argument and returns the function that scores a batch of objects."""
    batch_size: int | None = Field(default=None, ge=1)
    """The most objects in one call. By default any number, or 1 if there is a `timeout`."""
    gpus: float = Field(default=0.0, ge=0)
    """GPUs that each actor reserves for its scorer; may be a fraction."""
    timeout: float | None = Field(default=None, gt=0)
    """Seconds after which a call counts as failed. It is abandoned, not killed."""
    on_error: Literal["raise", "skip"] = "raise"
    """`raise` ends the run; `skip` counts and lists the objects that failed, and goes on."""

    if not TYPE_CHECKING:

        def __init__(self, factory: Any = None, **settings: Any) -> None:
            super().__init__(factory=factory, **settings)


def _parse_reward(value: Any) -> Any:
    value = Reward(**value) if isinstance(value, dict) else load_code(value)
    if not (callable(value) or isinstance(value, Reward)):
        raise InputError(f"expected a function or a Reward, not {value!r:.80}")
    return value


RewardSetting = Annotated[
    Callable[..., Any] | Reward,
    PlainValidator(_parse_reward),
    PlainSerializer(lambda r: r.model_dump() if isinstance(r, Reward) else name_code(r)),
]


def plain(one_object: Any) -> Any:
    """An object in Python's own types, for messages and JSON."""
    if type(one_object) in (list, tuple):
        return type(one_object)(map(plain, one_object))
    return one_object.tolist() if isinstance(one_object, np.ndarray | np.generic) else one_object


class Scorer:
    """Turns finished states into the logarithm of their raw scores. Each actor has its own."""

    def __init__(self, env: Env) -> None:
        self.env = env
        scoring, self.is_log = env.scoring()
        self.reward = scoring if isinstance(scoring, Reward) else Reward(factory=lambda: scoring)
        self.failures: list[dict[str, Any]] = []
        self._failed_in_a_row = 0

    @cached_property
    def function(self) -> Callable[..., Any]:
        """The reward's function, built on first use."""
        try:
            function: Callable[..., Any] = self.reward.factory()
        except Exception as error:
            raise RewardError(f"The reward's factory raised:\n\n{own_traceback(error)}") from error
        if not callable(function):
            raise RewardError(f"The reward's factory returned {function!r:.80}, not a function.")
        return function

    def __call__(self, states: Array) -> Array:
        """Log scores, float64 `[n]`: −inf for a score of 0, NaN for a failure that was skipped."""
        size = self.reward.batch_size or (1 if self.reward.timeout else max(len(states), 1))
        parts = [self._score(states[i : i + size]) for i in range(0, len(states), size)]
        return np.concatenate([np.empty(0), *parts])

    def _score(self, states: Array) -> Array:
        function, objects = self.function, self.env.to_objects(states.copy())
        try:
            answer = _call_within(self.reward.timeout, function, objects)
        except (Exception, SystemExit) as error:
            if self.reward.on_error == "raise":
                raise RewardError(
                    f"The reward failed on a batch of {len(states)} that begins with "
                    f"{self._object(states[0])!r}:\n\n{own_traceback(error)}"
                ) from error
            if len(states) > 1:  # find the objects that are to blame
                return np.concatenate([self._score(half) for half in np.array_split(states, 2)])
            self._skip(states[0], f"{type(error).__name__}: {error}")
            return np.full(1, np.nan)

        scores = _as_numbers(answer, len(states))
        with np.errstate(divide="ignore", invalid="ignore"):
            log_scores = scores if self.is_log else np.log(scores)
        valid = log_scores < np.inf
        if valid.any():
            self._failed_in_a_row = 0
        for i in np.flatnonzero(~valid):
            if self.reward.on_error == "raise":
                rule = "finite or -inf" if self.is_log else "finite and >= 0"
                raise RewardError(
                    f"The {'log reward' if self.is_log else 'reward'} of "
                    f"{self._object(states[i])!r} is {scores[i]}, but must be {rule}. Mend the "
                    "function, or pass a score that may be negative as log_reward."
                )
            self._skip(states[i], f"returned {scores[i]}")
        return np.where(valid, log_scores, np.nan)

    def _object(self, state: Array) -> Any:
        return plain(self.env.to_objects(state[None])[0])

    def _skip(self, state: Array, why: str) -> None:
        self.failures.append({"object": self._object(state), "error": why[:500]})
        self._failed_in_a_row += 1
        if self._failed_in_a_row >= MAX_FAILURES_IN_A_ROW:
            raise RewardError(
                f"The reward failed on {MAX_FAILURES_IN_A_ROW} objects in a row, too many to "
                f"skip. The last was {self._object(state)!r}: {why}"
            )


def _call_within(timeout: float | None, function: Callable[..., Any], objects: Any) -> Any:
    if timeout is None:
        return function(objects)
    answer: Future[Any] = Future()

    def call() -> None:
        try:
            answer.set_result(function(objects))
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=call, daemon=True).start()  # a pool would join a hung call at exit
    if not wait([answer], timeout).done:
        raise TimeoutError(f"no answer within the timeout of {timeout:g} s")
    return answer.result()


def _as_numbers(answer: Any, n: int) -> Array:
    if hasattr(answer, "detach"):  # a tensor, on any device
        answer = answer.detach().cpu().double()
    try:
        scores = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError):
        scores = np.empty(0)
    if scores.shape not in ((n,), (n, 1)):
        raise RewardError(
            f"The reward was given a batch of {n} and returned {answer!r:.80}, which is not a list "
            f"or array of {n}. It takes a batch, and must return one number for each object."
        )
    return scores.reshape(n)
