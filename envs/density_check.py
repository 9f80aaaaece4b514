"""Finds how to call a target, and refuses one that would give wrong draws."""

import re
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .density import UNDEFINED, Density, offers_blocks, validating
from .errors import InputError, own_traceback
from .starts import find_starts, scatter

HINTS = {
    "ndarray|Series|DataFrame": "\n\nConvert NumPy and pandas data with torch.tensor first.",
    "Boolean value|to (Python s|S)calar": "\n\nFor a function of one point, use params=.",
}


def inspect_target(density: Density, init: Tensor | None) -> tuple[Density, Tensor]:
    """The density as it must be called, and some points at which it is finite."""
    generator = torch.Generator().manual_seed(0)
    n = 7 if density.layout.dim != 7 else 6  # so that a transposed result shows
    first = (
        scatter(density, n, generator, 1.0) if init is None else init[torch.arange(n) % len(init)]
    )
    density = _callable_form(density, first)
    points = find_starts(density, n, generator, init, widest=1.0)
    _require_separate_rows(density, points, scatter(density, n, generator, 1.0))
    if density.binary:
        _require_a_flip(density, points)
        if offers_blocks(density.target):
            _require_true_blocks(density, points)
    return density, points


def missing_gradient(density: Density, points: Tensor) -> str | None:
    """Why autograd cannot differentiate the target, if it cannot."""
    if density.numpy:
        return "it takes NumPy arrays"
    try:
        with torch.enable_grad(), validating(False):
            x = points.clone().requires_grad_()
            (grad,) = torch.autograd.grad(replace(density, jacobian=False).call(x).sum(), x)
    except RuntimeError as error:
        if "does not require grad" in str(error) or "not have been used" in str(error):
            return "its result is constant, or cut off from its input by detach(), item() or NumPy"
        return f"autograd raised: {error!s:.300}"
    return None if grad.isfinite().all(dim=1).any() else "autograd gives NaN at every point tried"


def _forms(density: Density) -> Iterator[Density]:
    """From the best to the last resort."""
    for looped in (False, True)[: 1 + density.named]:
        form = replace(density, looped=looped)
        yield from (form, replace(form, widened=True), replace(form, precise=False))
    yield replace(density, looped=density.named, numpy=True)


def _callable_form(density: Density, x: Tensor) -> Density:
    failures: list[tuple[Density, Exception]] = []
    for form in _forms(density):
        try:
            with torch.no_grad(), validating(False), warnings.catch_warnings(action="ignore"):
                result = form.call(x)
        except Exception as error:
            failures.append((form, error))
            continue
        if not form.numpy and not isinstance(result, Tensor) and result is not None:
            continue
        _require_one_value_each(form, result, x)
        if form.numpy or not form.precise or result.dtype == torch.float64:
            if form.looped and not form.numpy:
                form = replace(form, why_looped=_last_line(failures[1][1]))
            return replace(form, precise=form.precise and result.dtype != torch.float32)
    for form in (form for form, cause in failures if isinstance(cause, UNDEFINED)):
        with torch.no_grad():  # it may only have met a bad point
            if form(scatter(form, 64, torch.Generator(), 3.0)).isfinite().any():
                return form

    # Widened and unbatched, a target cannot fail for a reason of our own making.
    cause = max(reversed(failures), key=lambda failure: failure[0].widened)[1]
    takes = "a dict of tensors" if density.named else f"a tensor of shape {tuple(x.shape)}"
    hint = next((hint for sign, hint in HINTS.items() if re.search(sign, str(cause))), "")
    raise InputError(
        f"Given {takes}, the target raised:\n\n{own_traceback(cause)}{hint}"
    ) from cause


def _last_line(error: Exception) -> str:
    """Where it was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if frame.name != "__torch_function__"][-1]
    return f"{Path(frame.filename).name}, line {frame.lineno}: {frame.line}"


def _require_one_value_each(density: Density, result: Any, x: Tensor) -> None:
    shape = tuple(result.shape) if isinstance(result, Tensor) else result
    if density.named and shape != (len(x),):
        found = f"the shape {shape[1:]}" if shape else shape
        raise InputError(f"A target with params must return one number, not {found}. Sum it.")
    if shape != (len(x),):
        hint = "Add .squeeze(-1)." if shape == (len(x), 1) else "Reduce over dim=1 only."
        raise InputError(
            f"The target must map [n, dim] to [n], but for the shape {tuple(x.shape)} it returned "
            f"{f'the shape {shape}' if result is not None else None}. {hint} For a function of "
            "one point, use params=."
        )


def _require_separate_rows(density: Density, points: Tensor, others: Tensor) -> None:
    with torch.no_grad():
        log_p, again = density(points), density(points)
        moved = density(torch.cat([others[2:], points[:2]]))[-2:]
    if not _close(density, log_p, again):
        raise InputError(
            "The target gives different values for the same point. Fix its random numbers; "
            "for a module with dropout, call .eval()."
        )
    if not _close(density, log_p[:2], moved):
        raise InputError(
            "The target mixes rows: the value of one depends on the others in its batch. Look for "
            "a sum, mean or softmax without dim=1, or batch normalisation without .eval()."
        )


def _require_a_flip(density: Density, x: Tensor) -> None:
    sites = torch.arange(x.shape[1])
    with torch.no_grad():
        if not any(density(torch.where(sites == i, 1 - x, x)).isfinite().any() for i in sites):
            raise InputError(
                "Flipping any one variable makes the log-density -inf, so chains cannot move. "
                "Replace the hard constraint by a finite penalty."
            )


def _require_true_blocks(density: Density, x: Tensor) -> None:
    """Flipping a whole block must change log p by the sum of its sites' log odds."""
    target: Any = density.target
    blocks, odds, log_p = torch.as_tensor(target.blocks), density.log_odds(x), density(x)
    if blocks.shape != x.shape[1:] or odds.shape != x.shape:
        raise InputError(
            "The target's blocks must have the shape [dim], and its log_odds [n, dim]."
        )
    for block in blocks.unique():
        flipped = density(torch.where(blocks == block, 1 - x, x))
        expected = log_p + ((1 - 2 * x) * odds)[:, blocks == block].sum(dim=1)
        if not _close(replace(density, precise=False), flipped, expected):
            raise InputError(
                f"The target's log_odds disagree with its log-density, or the sites of block "
                f"{block.item()} depend on one another."
            )


def _close(density: Density, a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=1e-10 if density.precise else 1e-5, atol=1e-4)
