"""Finds the mistakes in an environment that would otherwise give wrong samples without a sign."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .edges import Edges, edges_in, edges_out, follow
from .env import Array, Env
from .errors import InputError
from .keys import distinct, state_keys
from .reward import Scorer, plain
from .survey import MAX_STEPS, too_long

WALKS = 128
CELLS = 2**22  # the most state entries that one check of edges builds


def check_env(env: Env, reward: bool = True) -> None:
    """Raise an `InputError` that explains the first mistake found in `env`.

    The check walks at random, so it is quick at any size but can miss a fault in one rare state.
    With `reward`, it also scores two objects.
    """
    if not isinstance(env, Env):
        raise InputError(f"Expected an instance of an Env subclass, not {env!r:.80}.")
    env.scoring()
    checker = _Checker(env)
    states = checker.walk()
    checker.features(states)
    few = max(1, CELLS // (states.shape[1] * sum(checker.columns.values())))
    checker.inverse(states[:few], edges_out(env, states[:few]), forward=True)
    ancestors = checker.walk_back(states[:WALKS])[:few]
    checker.inverse(ancestors, edges_in(env, ancestors), forward=False)
    finished = states[env.forward_mask(states)[:, -1]]
    checker.objects(finished)
    if reward:
        Scorer(env)(finished[:2])


class _Checker:
    def __init__(self, env: Env) -> None:
        self.env, self.rng = env, np.random.default_rng(0)
        self.columns: dict[str, int] = {}
        self.start = env.start()
        self.require(
            isinstance(self.start, np.ndarray)
            and self.start.ndim == 1
            and self.start.dtype.kind in "iub",
            f"start() must return a 1-D NumPy array of integers, not {self.start!r:.80}",
        )

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            raise InputError(f"{type(self.env).__name__}: {problem}.")

    def each(self, holds: Any, problem: Callable[[int], str]) -> None:
        if not holds.all():
            self.require(False, problem(int(holds.argmin())))

    def call(self, method: str, states: Array, *actions: Array) -> Any:
        given = states.copy()
        result = getattr(self.env, method)(given, *actions)
        self.require((given == states).all(), f"{method}() changed its input; work on a copy")
        return result

    def mask(self, method: str, states: Array) -> Array:
        mask: Array = self.call(method, states)
        self.require(
            isinstance(mask, np.ndarray)
            and mask.dtype == bool
            and mask.shape[:-1] == (len(states),),
            f"{method}() must return a bool array with a row for each state, not {_kind(mask)}",
        )
        columns = self.columns.setdefault(method, mask.shape[1])
        self.require(mask.shape[1] == columns > 0, f"{method}() must keep one number of columns")
        return mask

    def move(self, method: str, states: Array, mask: Array) -> Array:
        actions = np.where(mask, self.rng.random(mask.shape), -1).argmax(axis=1)
        result = self.call(method, states, actions)
        self.require(
            isinstance(result, tuple)
            and [np.shape(part) for part in result] == [states.shape, actions.shape],
            f"{method}() must return a pair: the new states, and the actions that undo the move",
        )
        others = np.asarray(result[0]).astype(states.dtype)
        self.require((others == result[0]).all(), f"{method}() overflows the dtype of start()")
        return others

    def walk(self) -> Array:
        """The distinct states of some random walks, shuffled."""
        states, seen = np.repeat(self.start[None], WALKS, axis=0), []
        has_parent = self.mask("backward_mask", states).any()
        self.require(not has_parent, "backward_mask() must allow nothing at the start state")
        while True:
            seen.append(states)
            mask = self.mask("forward_mask", states)
            self.each(
                mask.any(axis=1),
                lambda i: (
                    f"state {seen[-1][i].tolist()} is a dead end: forward_mask() allows no move "
                    "and no stop (its last column). Let it stop, with a reward of 0 if need be"
                ),
            )
            if not (moving := mask[:, :-1].any(axis=1)).any():
                break
            if len(seen) > MAX_STEPS:
                raise too_long(self.env, states[0])
            states = self.move("step", states[moving], mask[moving, :-1])
        self.require(len(seen) > 1, "forward_mask() allows no move from the start state")
        return self.shuffled(seen)

    def shuffled(self, seen: list[Array]) -> Array:
        states = np.concatenate(seen)
        return np.asarray(self.rng.permutation(states[distinct(state_keys(states))[0]]))

    def walk_back(self, states: Array) -> Array:
        """The distinct states of random walks from these back to the start, shuffled."""
        seen = []
        for _ in range(MAX_STEPS + 1):
            seen.append(states)
            mask = self.mask("backward_mask", states)
            moving = mask.any(axis=1)
            ends = states[~moving]
            self.each(
                (ends == self.start).all(axis=1),
                lambda i, ends=ends: (  # type: ignore[misc]
                    f"walking backwards ends at {ends[i].tolist()}, not at the start. "
                    "backward_mask() must allow only parents that can be reached"
                ),
            )
            if not moving.any():
                return self.shuffled(seen)
            states = self.move("unstep", states[moving], mask[moving])
        raise too_long(self.env, states[0])

    def inverse(self, states: Array, edges: Edges, forward: bool) -> None:
        """Each edge must be allowed, and lead home, when taken the other way."""
        if not len(edges.row):
            return
        there, back = ("step", "unstep") if forward else ("unstep", "step")
        home = states[edges.row]

        def edge(i: int) -> str:
            return (
                f"{there}({home[i].tolist()}, {edges.action[i]}) gives "
                f"({edges.other[i].tolist()}, {edges.inverse[i]})"
            )

        method = "backward_mask" if forward else "forward_mask"
        mask = self.mask(method, edges.other)[:, : None if forward else -1]
        allowed = (mask & (edges.inverse[:, None] == np.arange(mask.shape[1]))).any(axis=1)
        self.each(allowed, lambda i: f"{edge(i)}, but {method}() does not allow that action there")
        self.move(back, edges.other, mask)
        returned, action = follow(self.env, edges.other, edges.inverse, backward=forward)
        self.each(
            (returned == home).all(axis=1) & (action == edges.action),
            lambda i: (
                f"{edge(i)}, but {back}() of that gives ({returned[i].tolist()}, {action[i]}). "
                "Each must undo the other, and parallel edges need a backward action each"
            ),
        )

    def features(self, states: Array) -> None:
        features, levels = self.call("features", states), self.env.levels
        self.require(
            isinstance(features, np.ndarray) and features.shape[:-1] == (len(states),),
            f"features() must return an array with a row for each state, not {_kind(features)}",
        )
        if features.dtype.kind in "iu":
            self.require(
                levels,
                "its features are integers, so set `levels` to the number of values that each can "
                "take, or let features() return floats",
            )
            valid, rule = (features >= 0) & (features < levels), f"in range(levels={levels})"
        else:
            valid, rule = np.isfinite(features), "finite"
        self.each(
            valid.all(axis=1), lambda i: f"the features {features[i].tolist()} are not {rule}"
        )

    def objects(self, states: Array) -> None:
        objects = self.call("to_objects", states)
        self.require(
            len(objects) == len(states), "to_objects() must return one object for each state"
        )
        first: dict[str, int] = {}
        for i, one in enumerate(objects):
            j = first.setdefault(repr(plain(one)), i)
            if i != j:
                self.require(
                    False,
                    f"the states {states[j].tolist()} and {states[i].tolist()} are both the object "
                    f"{plain(one)!r}, which would be sampled twice as often as its reward says. "
                    "Give each object one state, for example by sorting",
                )
        advice = "to_states() must undo to_objects(), and each object must have one state"
        try:
            returned = np.asarray(self.env.to_states(objects))
        except InputError as error:
            raise InputError(f"{type(self.env).__name__}: {advice}. ({error})") from None
        self.require(returned.shape == states.shape, advice)
        self.each(
            (returned == states).all(axis=1),
            lambda i: f"{states[i].tolist()} comes back as {returned[i].tolist()}; {advice}",
        )


def _kind(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} of shape {value.shape}"
    return type(value).__name__
