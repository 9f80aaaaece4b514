"""Trajectories drawn from a policy, forwards from the start or backwards from objects."""

from collections.abc import Iterator

import numpy as np
import torch

from ..envs import Env, Shape
from ..envs.edges import follow
from ..envs.env import Array
from ..envs.errors import InputError
from ..envs.keys import distinct, state_keys
from ..envs.survey import MAX_STEPS, too_long
from ..models.block import Block
from ..models.paths import collate
from ..models.policy import Policy, masked_log_softmax

CELLS = 2**24
ROWS_PER_PASS = 4096
MAX_CHUNK = 4096
WORTH_SHARING = 0.8
"""Equal states share a network pass until this share of a batch's states is distinct."""


def roll_out(
    env: Env,
    policy: Policy,
    n: int,
    rng: np.random.Generator,
    epsilon: float | Array = 0.0,
    temperature: float = 1.0,
) -> Block:
    """`n` trajectories. A step is uniform with chance `epsilon`, else ∝ P_F^(1/temperature).

    `epsilon` is one number, or one for each trajectory.
    """
    states, alive = np.repeat(env.start()[None], n, axis=0), np.arange(n)
    visits: list[tuple[Array, Array, Array, Array]] = []
    sharing, chance = True, np.broadcast_to(epsilon, n)[:, None]
    while len(alive):
        if len(visits) > MAX_STEPS:
            raise too_long(env, states[0])
        mask = env.forward_mask(states)
        stop = mask.shape[1] - 1
        if mask[:, -1].all() and not mask[:, :-1].any():
            actions = np.full(len(states), stop)
        else:
            if sharing:
                first, rank = distinct(state_keys(states))
                logits = policy.logits(env, states[first]).index_select(0, torch.from_numpy(rank))
                sharing = len(first) < WORTH_SHARING * len(states)
            else:
                logits = policy.logits(env, states)
            if np.any(epsilon) or temperature != 1:
                coldness = (rng.random((len(states), 1), np.float32) >= chance[alive]) / temperature
                logits = logits * torch.from_numpy(coldness.astype(np.float32))
            actions = _choose(env, states, logits, mask, rng)
        moving = np.flatnonzero(actions != stop)
        undo = np.zeros_like(actions)
        children, undo[moving] = follow(env, states.take(moving, axis=0), actions[moving])
        visits.append((alive, states, actions, undo))
        alive, states = alive[moving], children
    return _pack(visits, n, backward=False)


def roll_back(env: Env, policy: Policy, states: Array, rng: np.random.Generator) -> Block:
    """A trajectory to each of these finished states, drawn from P_B and laid out forwards."""
    n, stop = len(states), env.forward_mask(states[:1]).shape[1] - 1
    alive = np.arange(n)
    visits = [(alive, states, np.full(n, stop), np.zeros(n, dtype=np.int64))]
    while (moving := (mask := env.backward_mask(states)).any(axis=1)).any():
        if len(visits) > MAX_STEPS:
            raise too_long(env, states[0])
        alive, states, mask = alive[moving], states[moving], mask[moving]
        if mask.shape[1] == 1:
            undo = np.zeros(len(states), dtype=np.int64)
        else:
            undo = _choose(env, states, policy.logits(env, states, backward=True), mask, rng)
        states, actions = follow(env, states, undo, backward=True)
        visits.append((alive, states, actions, undo))
    return _pack(visits, n, backward=True)


def in_chunks(shape: Shape, n: int) -> Iterator[int]:
    """Split `n` trajectories into amounts whose states and network inputs need little memory."""
    cells = max((shape.depth + 1) * (shape.features + 16), shape.inputs + shape.forward_actions)
    size = max(1, min(MAX_CHUNK, CELLS // cells))
    return (min(size, n - done) for done in range(0, n, size))


def log_ratios(env: Env, shape: Shape, policy: Policy, block: Block) -> Array:
    """log(Π P_F / Π P_B) of each trajectory. In a tree, that is log P(object)."""
    size = max(1, ROWS_PER_PASS // shape.depth)
    batches = collate(env, block, np.zeros(len(block)), size, policy.device)
    with torch.no_grad():
        totals = [b.total((b.log_pf - b.log_pb).double()) for b in map(policy.batch, batches)]
    return torch.cat(totals).cpu().numpy()


def _choose(
    env: Env, states: Array, logits: torch.Tensor, mask: Array, rng: np.random.Generator
) -> Array:
    """One allowed action for each row, by inverting its cumulative distribution."""
    cumulative = masked_log_softmax(logits, torch.from_numpy(mask)).T.exp().numpy().cumsum(axis=0)
    if np.isnan(cumulative[-1]).any():
        i = np.isnan(cumulative[-1]).argmax()
        problem = "has logits that are not finite" if mask[i].any() else "is a dead end"
        raise InputError(f"{type(env).__name__}: state {states[i].tolist()} {problem}.")
    return np.asarray((cumulative <= rng.random(len(mask)) * cumulative[-1]).sum(axis=0))


def _pack(visits: list[tuple[Array, Array, Array, Array]], n: int, backward: bool) -> Block:
    """Reorder (trajectory, state, action, undo) from step by step to trajectory by trajectory."""
    trajectory, states, actions, undo = map(np.concatenate, zip(*visits, strict=True))
    time = np.repeat(np.arange(len(visits)), [len(visit[0]) for visit in visits])
    lengths = np.bincount(trajectory, minlength=n)
    ends = np.cumsum(lengths)
    place = (ends - 1)[trajectory] - time if backward else (ends - lengths)[trajectory] + time
    order = np.empty_like(place)
    order[place] = np.arange(len(place))
    rows = {"state": states, "action": actions.astype(np.int32), "undo": undo.astype(np.int32)}
    return Block({"length": lengths}, {name: a.take(order, axis=0) for name, a in rows.items()})
