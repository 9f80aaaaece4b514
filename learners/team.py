"""Several learners that make one update between them, over `torch.distributed`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..envs import HeadraceError
from ..models import Block, archive
from .gradient import Descent, Gradient


class BrokenTeam(HeadraceError):
    """Another learner has gone."""


class Member(Protocol):
    descent: Descent

    def unpack(self, share: Block, size: int, **notes: Any) -> Sequence[Any]:
        """This learner's part of each batch, from a block with `size` samples for each."""

    def gradient(self, batch: Any) -> Gradient:
        """Its part of the batch's loss and gradient. The learners' parts add up to the whole."""


@dataclass(frozen=True)
class Team:
    """The first learner deals out each batch with its weights, and sums the gradients.

    That moves as many bytes as an all-reduce. But only the first has an optimiser or decides
    anything, so learners on unlike hardware cannot drift apart, or disagree on whether to step.
    """

    rank: int = 0
    size: int = 1

    def deal(self, member: Member, block: Block, batch_size: int, **notes: Any) -> Sequence[Any]:
        """Send the others their shares of a block's batches, and unpack the first learner's."""
        if self.size == 1:
            return member.unpack(block, batch_size, **notes)
        batches = np.arange(len(block)).reshape(-1, batch_size)
        own, *others = np.array_split(batches, self.size, axis=1)
        for rank, index in enumerate(others, start=1):
            share = block.select(index.ravel())
            message = {"items": share.items, "rows": share.rows, "size": index.shape[1]}
            _send(message | notes, rank)
        self._share(member, floating=False)
        return member.unpack(block.select(own.ravel()), own.shape[1], **notes)

    def follow(self, member: Member) -> None:
        """All that the other learners do."""
        while True:
            message = _receive()
            self._share(member, floating=False)
            for batch in member.unpack(Block(message.pop("items"), message.pop("rows")), **message):
                self.gradient(member, batch)

    def gradient(self, member: Member, batch: Any) -> Gradient:
        """Every learner calls this for every batch. The first gets the whole batch's gradient."""
        if self.size == 1:
            return member.gradient(batch)
        self._share(member, floating=True)
        model, (loss, parts) = member.descent.model, member.gradient(batch)
        learned = [
            torch.zeros_like(p) if part is None else part
            for p, part in zip(model.parameters(), parts, strict=True)
            if p.requires_grad
        ]
        flat = _joined([loss, *learned])
        with connection():
            dist.reduce(flat, dst=0)
        sums = iter(_split(flat, [loss, *learned]))
        return Gradient(
            next(sums), [next(sums) if p.requires_grad else None for p in model.parameters()]
        )

    def part_of_mean(self, losses: Tensor) -> Tensor:
        """The learners may hold unequal numbers of losses."""
        if self.size == 1:
            return losses.mean()
        return losses.sum() / pooled(losses.new_full((), losses.numel()))

    @torch.no_grad()
    def _share(self, member: Member, floating: bool) -> None:
        """The first learner's weights; or its masks and permutations, which seldom change."""
        model = member.descent.model
        tensors = [*model.parameters(), *model.buffers()]
        if not (tensors := [t for t in tensors if t.is_floating_point() == floating]):
            return
        flat = _joined(tensors)
        with connection():
            dist.broadcast(flat, src=0)
        if self.rank:
            torch._foreach_copy_(tensors, _split(flat, tensors))


class _Pooled(torch.autograd.Function):
    """The sum is in every learner's loss, so its gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        with connection():
            dist.all_reduce(total := part.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Pooled.forward(ctx, gradient)


def pooled(part: Tensor) -> Tensor:
    """The differentiable sum of a tensor over the learners."""
    total: Tensor = _Pooled.apply(part)  # type: ignore[no-untyped-call]
    return total


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _split(flat: Tensor, like: list[Tensor]) -> list[Tensor]:
    pieces = flat.split([tensor.numel() for tensor in like])
    return [piece.view(t.shape).to(t.dtype) for piece, t in zip(pieces, like, strict=True)]


def _send(message: dict[str, Any], rank: int) -> None:
    """Never as a pickle, since these connections have no authentication."""
    data = torch.frombuffer(bytearray(archive.pack(message)), dtype=torch.uint8)
    with connection():
        dist.send(torch.tensor(len(data)), rank)
        dist.send(data, rank)


def _receive() -> dict[str, Any]:
    with connection():
        dist.recv(length := torch.tensor(0), src=0)
        dist.recv(data := torch.empty(int(length), dtype=torch.uint8), src=0)
    return archive.unpack(data.numpy().tobytes(), "A message from the first learner")


@contextmanager
def connection() -> Iterator[None]:
    """For calls that fail if another learner has gone."""
    try:
        yield
    except RuntimeError as error:
        raise BrokenTeam(f"{error!s:.300}") from None
