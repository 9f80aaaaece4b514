"""Samples and densities, to look at. Rows are `[n, dim]`, in the user's units."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ...envs.env import Array
from ...envs.schema import Schema
from ...models.realnvp import Flow
from ...models.scaling import Scaled
from ..figures import COLUMNS, new_figure, pairs
from .sampling import log_density

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Sampler = Callable[[int], Array]
SIDE, POINTS, RASTER_ROWS, MESH = 8, 1000, 100, 128
SMALLEST_IMAGE = 8


def as_images(schema: Schema) -> tuple[int, ...] | None:
    """The shape in which to show a row. Binary vectors of a square length pass for images."""
    side = math.isqrt(schema.dim)
    if schema.kind == "binary" and side**2 == schema.dim == schema.shape[0]:
        return (1, side, side) if side >= SMALLEST_IMAGE else None
    return tuple(schema.shape) if len(schema.shape) == 3 else None


def glance(model: Scaled, schema: Schema, data: Tensor, samples: Sampler) -> dict[str, Array]:
    """Quick images for TensorBoard, while the run goes on."""
    if as_images(schema):
        return {"pictures/samples": _grid(schema, samples(SIDE**2), data)}
    if schema.kind == "real" and schema.dim == 2:
        return {"pictures/density": _density(model, data, MESH // 2)[0][::-1].astype(np.float32)}
    return {}


def final(model: Scaled, schema: Schema, data: Tensor, samples: Sampler) -> dict[str, "Figure"]:
    """By name."""
    rows = data.numpy()[np.random.default_rng(0).permutation(len(data))]
    if as_images(schema):
        both = {"data": rows[: SIDE**2], "samples": samples(SIDE**2)}
        figures = {"samples": _panels({k: _grid(schema, x, data) for k, x in both.items()})}
        if isinstance(model.network, Flow) and len(model.network.sizes) > 1:
            figures["scales"] = _scales(model, model.network, schema, torch.tensor(rows[:SIDE]))
        return figures
    if schema.kind == "binary":
        return {"samples": _panels({"data": rows[:RASTER_ROWS], "samples": samples(RASTER_ROWS)})}
    shown = slice(COLUMNS)
    sets = {"data": rows[:POINTS, shown], "samples": samples(POINTS)[:, shown]}
    figures = {"samples": pairs(sets, schema.labels[shown])}
    if schema.dim == 2:
        density, extent = _density(model, data, MESH)
        figures["density"] = new_figure(5.5, 5)
        ax = figures["density"].subplots()
        ax.imshow(density, origin="lower", extent=extent, aspect="auto", cmap="Blues")
        ax.plot(*rows[:POINTS].T, "k.", markersize=1.5, scalex=False, scaley=False)
        ax.set_xlabel(schema.labels[0], parse_math=False)
        ax.set_ylabel(schema.labels[1], parse_math=False)
    return figures


@torch.no_grad()
def _scales(model: Scaled, flow: Flow, schema: Schema, images: Tensor) -> "Figure":
    """A row of images, then the same with one scale's variables drawn anew, for each scale."""
    z, generator = flow(model.scaling(images)[0].float())[0], torch.Generator().manual_seed(0)
    scale_of = torch.repeat_interleave(torch.tensor(flow.sizes))
    noise = torch.randn(z.shape, generator=generator)
    panels = {"data": images}
    for i, size in enumerate(flow.sizes):
        again = model.scaling.inverse(flow.inverse(noise.where(scale_of == i, z)))
        panels[f"scale {i + 1} of {len(flow.sizes)} drawn anew: {size} variables"] = again
    return _panels({k: _grid(schema, x.numpy(), images) for k, x in panels.items()}, across=False)


def _density(model: Scaled, data: Tensor, side: int) -> tuple[Array, Any]:
    """Relative to its peak, on a mesh around the data with y along axis 0; and the mesh's edges."""
    low, high = np.quantile(data.numpy(), [0.002, 0.998], axis=0)
    low, high = low - (high - low) / 8, high + (high - low) / 8
    mesh = np.stack(np.meshgrid(*np.linspace(low, high, side).T), axis=-1)
    log_p = log_density(model, torch.from_numpy(mesh.reshape(-1, 2))).reshape(side, side)
    return np.exp(log_p - log_p.max()), (low[0], high[0], low[1], high[1])


def _grid(schema: Schema, rows: Array, data: Tensor) -> Array:
    """Images side by side, as `[height, width, 3]` from 0 to 1."""
    low, high = {"binary": (0, 1), "pixels": (0, 255)}.get(schema.kind) or map(
        float, data.aminmax()
    )
    images = np.clip((rows - low) / (high - low), 0, 1).reshape(len(rows), *as_images(schema) or ())
    images = images[:, :3] if images.shape[1] >= 3 else images[:, [0, 0, 0]]
    padded = np.pad(images, [(0, -len(rows) % SIDE), (0, 0), (1, 1), (1, 1)], constant_values=0.5)
    lines = [np.concatenate(line, axis=2) for line in np.split(padded, len(padded) // SIDE)]
    return np.concatenate(lines, axis=1).transpose(1, 2, 0).astype(np.float32)


def _panels(images: dict[str, Array], across: bool = True) -> "Figure":
    n = len(images)
    figure = new_figure(4.5 * n, 4.8) if across else new_figure(8, 1.4 * n)
    axes = figure.subplots(*((1, n) if across else (n, 1)))
    for ax, (title, image) in zip(axes, images.items(), strict=True):
        aspect = "equal" if image.ndim == 3 else "auto"
        ax.imshow(image, cmap="gray", vmin=0, vmax=1, aspect=aspect, interpolation="nearest")
        ax.set(title=title, xticks=[], yticks=[])
    return figure
