"""Every state of a small environment, and exact distributions over its objects."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from .edges import edges_out
from .env import Array, Env
from .errors import InputError
from .keys import distinct, state_keys
from .survey import survey

MAX_STATES = 2_000_000
MAX_EDGES = 20_000_000
CHUNK = 4096


class TooLargeError(InputError):
    """An environment has more states or edges than may be enumerated."""


@dataclass(frozen=True, eq=False)
class StateSpace:
    """The whole graph. States are in key order, and edges in an order that flow can follow."""

    states: Array
    keys: Array
    start: int
    terminal: Array
    """The states that may stop."""
    source: Array
    action: Array
    target: Array
    layers: Array
    """Edges `layers[i]:layers[i + 1]` leave states that only earlier layers enter."""

    @classmethod
    def of(cls, env: Env, max_states: int = MAX_STATES) -> Self:
        """Enumerate breadth first, or raise `TooLargeError` as soon as a limit is passed."""
        too_large = TooLargeError(
            f"{type(env).__name__} is too large to enumerate: the limits are {max_states:,} "
            f"states and {MAX_EDGES:,} edges."
        )
        if survey(env).log_states > np.log(4 * max_states):
            raise too_large
        found = [env.start()[None]]
        seen, edges, n_edges = set(state_keys(found[0]).tolist()), [], 0
        pending = found.copy()
        while pending:
            frontier, pending = np.concatenate(pending), []
            for states in np.split(frontier, range(CHUNK, len(frontier), CHUNK)):
                out = edges_out(env, states)
                keys = state_keys(out.other)
                edges.append((state_keys(states)[out.row], out.action.astype(np.int32), keys))
                first, _ = distinct(keys)
                new = first[np.array([key not in seen for key in keys[first].tolist()], dtype=bool)]
                seen.update(keys[new].tolist())
                if len(seen) > max_states or (n_edges := n_edges + len(keys)) > MAX_EDGES:
                    raise too_large
                if len(new):
                    pending.append(out.other[new])
            found += pending

        states = np.concatenate(found)
        order, rank = distinct(state_keys(states))
        states = states[order]
        keys = state_keys(states)
        source_key, action, target_key = map(np.concatenate, zip(*edges, strict=True))
        source, target = np.searchsorted(keys, source_key), np.searchsorted(keys, target_key)
        order, layers = _in_flow_order(source, target, int(rank[0]), len(states))
        if len(order) < len(source):
            raise InputError(f"The states of {type(env).__name__} form a cycle.")
        chunks = np.split(states, range(CHUNK, len(states), CHUNK))
        terminal = np.flatnonzero(np.concatenate([env.forward_mask(c)[:, -1] for c in chunks]))
        return cls(
            states,
            keys,
            int(rank[0]),
            terminal,
            source[order],
            action[order],
            target[order],
            layers,
        )

    def index(self, states: Array) -> Array:
        """Where each state stands in `states`, or −1 if it cannot be reached."""
        keys = state_keys(states)
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[at] == keys, at, -1)

    def stop_probabilities(self, p_forward: Iterable[Array]) -> Array:
        """The chance of ending at each state, `[states]`.

        `p_forward` gives the policy at consecutive runs of states, each `[n, actions]`.
        """
        p_edge, p_stop, done = np.empty(len(self.source)), np.empty(len(self.states)), 0
        by_source, first_edge = self._edges_by_source
        for p in p_forward:
            edges = by_source[first_edge[done] : first_edge[done + len(p)]]
            p_edge[edges] = p[self.source[edges] - done, self.action[edges]]
            p_stop[done : (done := done + len(p))] = p[:, -1]
        reach = np.zeros(len(self.states))
        reach[self.start] = 1.0
        for a, b in pairwise(self.layers):
            np.add.at(reach, self.target[a:b], reach[self.source[a:b]] * p_edge[a:b])
        return reach * p_stop

    @cached_property
    def _edges_by_source(self) -> tuple[Array, Array]:
        return _group(self.source, len(self.states))


def ranges(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each pair, end to end."""
    before = np.cumsum(lengths) - lengths
    return np.asarray(np.repeat(starts - before, lengths) + np.arange(lengths.sum()))


def _group(source: Array, n: int) -> tuple[Array, Array]:
    """The edges sorted by the state that they leave, and where each of `n` states' edges begin."""
    return np.argsort(source), np.concatenate([[0], np.cumsum(np.bincount(source, minlength=n))])


def _in_flow_order(source: Array, target: Array, start: int, n: int) -> tuple[Array, Array]:
    """Kahn's topological sort, a layer at a time. Edges on or behind a cycle are left out."""
    by_source, first = _group(source, n)
    degree = np.diff(first)
    waiting = np.bincount(target, minlength=n)
    ready, layers = np.array([] if waiting[start] else [start], dtype=int), [by_source[:0]]
    while len(ready):
        layers.append(by_source[ranges(first[ready], degree[ready])])
        entered, counts = np.unique(target[layers[-1]], return_counts=True)
        waiting[entered] -= counts
        ready = entered[waiting[entered] == 0]
    return np.concatenate(layers), np.cumsum([len(layer) for layer in layers])
