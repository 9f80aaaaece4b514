"""Images as arrays: a folder of files, and the layouts that arrays of them come in."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .env import Array
from .errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")


def channels_first(layout: Sequence[int]) -> Array:
    """Where each value of an image `[C, H, W]` lies in the same image flattened from `layout`.

    A layout is `(H, W)`, `(H, W, C)` or `(C, H, W)`: the channels are at the shorter end.
    """
    places = np.arange(math.prod(layout)).reshape(layout)
    if len(layout) == 2:
        return places[None]
    return np.moveaxis(places, -1, 0) if layout[-1] < layout[0] else places


def read_images(paths: Sequence[Path]) -> Array:
    """uint8 `[n, H, W]`, or `[n, H, W, 3]` if any is in colour. One-bit images give 0 and 1."""
    images = [_read_image(path) for path in paths]
    for path, image in zip(paths, images, strict=True):
        if image.shape[:2] != images[0].shape[:2]:
            sizes = ["{1}×{0}".format(*one.shape) for one in (image, images[0])]
            raise InputError(
                f"{path} is {sizes[0]} pixels, but {paths[0]} is {sizes[1]}. Resize or crop the "
                "images to one size."
            )
    if any(image.dtype != bool for image in images):
        images = [image * np.uint8(255) if image.dtype == bool else image for image in images]
    if any(image.ndim == 3 for image in images):
        images = [image if image.ndim == 3 else np.dstack([image] * 3) for image in images]
    return np.stack(images).astype(np.uint8, copy=False)


def _read_image(path: Path) -> Array:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} does not read as an image. Remove it. ({error})") from None
    if image.mode.startswith(("I", "F")):
        raise InputError(f"{path} has over 8 bits a pixel. Pass such images as one array.")
    mode = {"1": "1", "L": "L", "LA": "L"}.get(image.mode, "RGB")
    return np.asarray(image.convert(mode))
