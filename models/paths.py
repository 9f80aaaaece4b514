"""From a block of trajectories to the index tensors that one network pass needs."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..envs import Env
from ..envs.edges import edges_in
from ..envs.env import Array
from ..envs.keys import distinct, state_keys
from .block import Block


@dataclass(frozen=True, eq=False)
class Paths:
    """A batch of B trajectories with T steps among U distinct states.

    An edge is a position in a flattened `[U, actions]` table.
    """

    features: Tensor  # [U, features]
    forward_mask: Tensor  # [U, forward actions]
    backward_mask: Tensor | None  # [U, backward actions]; None in a tree
    state: Tensor  # [T] the state that each step leaves
    forward_edge: Tensor  # [T]
    backward_edge: Tensor | None  # [T]
    in_edges: Tensor | None  # [T, backward actions] forward edges into the step's child
    in_mask: Tensor | None  # [T, backward actions]
    trajectory: Tensor  # [T]
    offsets: Tensor  # [B + 1]
    log_reward: Tensor  # [B]
    longest: int
    padded: bool

    @property
    def is_step(self) -> Tensor:
        """`[T]` false for padding."""
        return torch.arange(len(self.state), device=self.state.device) < self.offsets[-1]


def collate(
    env: Env,
    block: Block,
    log_reward: Array,
    batch_size: int,
    device: torch.device,
    inflows: bool = False,
    padded: bool = False,
) -> list[Paths]:
    """Cut a block into batches. The work is done for all of them at once.

    The block has a row for each state visited: `state`, the `action` taken there, and the
    backward action that would `undo` it. A stop that was the only choice is not made a step.

    If `padded`, batches come in few shapes: each repeats its last state and its last step up to a
    power of two. `offsets` leaves the repeats out.
    """
    states, actions, undo = block.rows["state"], block.rows["action"], block.rows["undo"]
    last = block.offsets[1:] - 1
    forced = ~env.forward_mask(states[last])[:, :-1].any(axis=1)
    is_step, is_stop = np.ones(len(states), dtype=bool), np.zeros(len(states), dtype=bool)
    is_step[last[forced]], is_stop[last] = False, True
    steps = np.flatnonzero(is_step)
    lengths = block.items["length"] - forced
    trajectory = np.repeat(np.arange(len(block)), lengths)
    n_batches, stops = -(-len(block) // batch_size), is_stop[steps]
    n_backward = env.backward_mask(states[:1]).shape[1]

    # Which states need the network? A tree's leaves have nothing to choose in either direction.
    batch_of_row = np.repeat(np.arange(len(block)) // batch_size, block.items["length"])
    rows = steps if n_backward == 1 else np.arange(len(states))
    pool, batch = states.take(rows, axis=0), batch_of_row[rows]
    if inflows:
        moves = np.flatnonzero(~stops)
        into = edges_in(env, states[steps[moves] + 1])
        pool = np.concatenate([pool, into.other])
        batch = np.concatenate([batch, batch_of_row[steps[moves[into.row]]]])
    bits = n_batches.bit_length()  # the batch's number leads each key, so batches stay apart
    first, rank = distinct(batch.astype(np.uint64) << (64 - bits) | state_keys(pool) >> bits)
    state_bounds = np.searchsorted(batch[first], np.arange(n_batches + 1))
    place = rank - state_bounds[batch]
    unique = pool.take(first, axis=0)

    forward_mask = env.forward_mask(unique)
    per_state = {"features": env.features(unique), "forward_mask": forward_mask}
    state = place[: len(rows)] if n_backward == 1 else place[steps]
    forward_edge = state * forward_mask.shape[1] + actions[steps]
    per_step = {"state": state, "forward_edge": forward_edge, "trajectory": trajectory % batch_size}
    if n_backward > 1:
        # A stop has P_B = 1. It borrows the start state's row, given exactly one backward action.
        starts = block.offsets[:-1]
        per_state["backward_mask"] = env.backward_mask(unique).copy()
        per_state["backward_mask"][rank[starts], 0] = True
        child = place[np.where(stops, starts[trajectory], steps + 1)]
        per_step["backward_edge"] = child * n_backward + np.where(stops, 0, undo[steps])
    if inflows:
        in_edges = np.repeat(forward_edge[:, None], n_backward, axis=1)
        in_mask = stops[:, None] & (np.arange(n_backward) == 0)
        at = moves[into.row], into.action
        in_edges[at], in_mask[at] = place[len(rows) :] * forward_mask.shape[1] + into.inverse, True
        per_step |= {"in_edges": in_edges, "in_mask": in_mask}

    offsets = np.concatenate([[0], np.cumsum(lengths)])
    bounds = np.minimum(np.arange(n_batches + 1) * batch_size, len(block))
    columns: dict[str, Any] = dict.fromkeys(
        ("backward_mask", "backward_edge", "in_edges", "in_mask"), [None] * n_batches
    )
    local = [offsets[a : b + 1] - offsets[a] for a, b in pairwise(bounds)]
    columns |= _cut(per_state, state_bounds, device, padded)
    columns |= _cut(per_step, offsets[bounds], device, padded)
    columns |= _cut({"log_reward": log_reward}, bounds, device)
    columns |= _cut({"offsets": np.concatenate(local)}, bounds + np.arange(n_batches + 1), device)
    longest = np.maximum.reduceat(lengths, bounds[:-1]).tolist()
    columns["longest"] = [_round_up(max(longest))] * n_batches if padded else longest
    columns["padded"] = [padded] * n_batches
    return [Paths(**{name: parts[i] for name, parts in columns.items()}) for i in range(n_batches)]


def _cut(
    arrays: dict[str, Array], cuts: Array, device: torch.device, padded: bool = False
) -> dict[str, tuple[Tensor, ...]]:
    """Each array crosses to the device whole, and is cut there."""
    sizes = np.diff(cuts).tolist()
    if not padded:
        return {
            name: as_tensor(array, device, ahead=True).split(sizes)
            for name, array in arrays.items()
        }
    edges = as_tensor(cuts[:, None], device, ahead=True)
    within = torch.arange(_round_up(max(sizes)), device=device)
    rows = torch.minimum(edges[:-1] + within, edges[1:] - 1)
    return {
        name: as_tensor(array, device, ahead=True)[rows].unbind() for name, array in arrays.items()
    }


def _round_up(n: int) -> int:
    """The least power of two above n."""
    return 1 << n.bit_length()


def final_states(block: Block) -> Array:
    """Where each trajectory stopped."""
    return block.rows["state"].take(block.offsets[1:] - 1, axis=0)


def as_tensor(array: Array, device: torch.device, ahead: bool = False) -> Tensor:
    """An array on the device, where integers widen to int64 and floats become float32.

    If `ahead`, a GPU gets it from pinned memory, and this does not wait for the GPU's earlier work.
    """
    dtype = {"b": torch.bool, "f": torch.float32}.get(array.dtype.kind, torch.int64)
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if ahead := ahead and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=ahead).to(dtype)
