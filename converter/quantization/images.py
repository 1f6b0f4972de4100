"""Turns an image file into a model's input."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...schema.errors import UsageError
from ...schema.tensor_types import U8, Array, TensorType
from ..interface import pixel_statistics
from ..options import Options

IMAGE_SUFFIXES = ".jpg", ".jpeg", ".png", ".bmp", ".webp"
_MODES: dict[object, str] = {1: "L", 3: "RGB"}


def read_image(path: Path, type_: TensorType, options: Options) -> Array:
    """Scaled to cover the input and cropped at the centre, in the input's own axis order."""
    sizes = type_.shape[-3:]
    channels_first = len(sizes) == 3 and sizes[0] in _MODES and sizes[2] not in _MODES
    if type_.rank not in (3, 4) or sizes[0 if channels_first else 2] not in _MODES:
        raise UsageError(f"the input is {type_}, not an image of 1 or 3 channels")
    *area, channels = (*sizes[1:], sizes[0]) if channels_first else sizes
    if len(options.image_size) > 2 or min(options.image_size, default=1) < 1:
        raise UsageError("--image-size must be one positive size, or a height and a width")
    area = (tuple(options.image_size) * 2)[:2] or area
    pixels = _decoded(path, _MODES[channels], [n for n in area if isinstance(n, int)])
    if type_.dtype != U8:
        mean, deviation = pixel_statistics(options)
        if len(mean) not in (1, channels):
            raise UsageError(
                f"--image-mean and --image-std are for {len(mean)} channels, not {channels}"
            )
        pixels = (pixels / np.float32(255) - mean) / deviation
    return pixels.transpose(2, 0, 1) if channels_first else pixels


def _decoded(path: Path, mode: str, area: Sequence[int]) -> Array:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UsageError("reading images needs Pillow", hint="run `pip install pillow`") from None
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file).convert(mode)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"it cannot be read as an image: {error}") from None
    if len(area) == 2:
        image = ImageOps.fit(image, (area[1], area[0]))
    return np.atleast_3d(np.asarray(image))
