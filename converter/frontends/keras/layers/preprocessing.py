"""Preprocessing layers for images and categories. Augmentation does nothing outside training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .....schema.dims import Dim, maximum, minimum
from .....schema.tensor_types import F32, I32, I64, U8
from ....ir.composites.resize import Sampling, resize
from ....ir.graph import Value
from ..registry import Masked, keras_layer, operation
from .operands import Layout, refuse_training, refuse_unless, tf_operator

if TYPE_CHECKING:
    from ..importer import Importer

_KERNELS = {
    "bilinear": "linear",
    "bicubic": "cubic",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
}
_AUGMENTATIONS = """
    Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur
    Grayscale Height Hue Invert Perspective Posterization Rotation Saturation Sharpness Shear
    Translation Width Zoom
"""


@keras_layer(
    *(f"Random{name}" for name in _AUGMENTATIONS.split()),
    *("RandAugment", "AugMix", "CutMix", "MixUp"),
)
def augmentation(b: Importer, x: Value, training: bool = False, **_settings: Any) -> Value:
    _refuse_randomness(b, training)
    return b.floats(x)


def _refuse_randomness(b: Importer, training: bool) -> None:
    """Some releases save these layers' default of training=True, and override it in predict()."""
    refuse_training(training and not (3,) <= b.version < (3, 16))


@keras_layer("Rescaling")
def rescaling(
    b: Importer, x: Value, mask: Value | None = None, *, scale: Any, offset: Any = 0.0
) -> Masked:
    refuse_unless("int" not in (b.layer.policy or ""), "it computes in integers")
    scale, offset = (np.asarray(setting, np.float32) for setting in (scale, offset))
    y = b.floats(x) * scale
    return Masked(y + offset if offset.any() else y, mask if b.is_keras_3 else None)


def resized(
    b: Importer, x: Value, sizes: Sequence[Dim], method: str, antialias: bool = False
) -> Value:
    """As `tf.image.resize`, for channels-last images with or without a batch axis."""
    images = b.with_rank(x, 4)
    if method == "nearest" and x.dtype not in (F32, U8):
        y = images
        for axis, size in enumerate(sizes, 1):
            step = b.value(y.shape[axis], F32) / b.value(size, F32)
            y = b.gather(y, b.cast((b.iota(size, F32) + 0.5) * step, I32), axis)
    elif method == "nearest":
        y = b.resize_nearest_neighbor(images, sizes, half_pixel_centers=True)
    elif method in ("bilinear", "bicubic") and not antialias:
        operands = [b.floats(images), b.sizes(list(sizes))]
        (y,) = tf_operator(b, f"Resize{method.title()}", *operands, half_pixel_centers=True)
    else:
        refuse_unless(method in _KERNELS, f"the interpolation {method!r:.40} is not supported")
        how = Sampling(_KERNELS[method], cubic_a=-0.5, antialias=antialias, exclude_outside=True)
        y = resize(b, b.floats(images), {1: sizes[0], 2: sizes[1]}, how)
    if y.dtype != x.dtype and x.dtype.kind in "iu" and b.version >= (3, 6):
        limits = np.iinfo(x.dtype)  # from this release on, integer pixels stay integers
        y = b.cast(b.clip(b.round(y), limits.min, limits.max), x.dtype)
    return b.reshape(y, y.shape[4 - x.rank :])


def _centre(b: Importer, x: Value, height: Dim, width: Dim) -> Value:
    x = b.narrow(x, -3, (x.shape[-3] - height) // 2, height)
    return b.narrow(x, -2, (x.shape[-2] - width) // 2, width)


def _cropped_to_aspect(b: Importer, x: Value, height: int, width: int) -> Value:
    rows, columns = x.shape[-3:-1]
    sizes = minimum(rows, columns * height // width), minimum(columns, rows * width // height)
    return _centre(b, x, *(maximum(size, 1) for size in sizes))


def _padded_to_aspect(b: Importer, x: Value, height: int, width: int, fill: float) -> Value:
    rows, columns = x.shape[-3:-1]
    lacking = columns * height // width - rows, rows * width // height - columns
    pads = [(maximum(0, size) // 2,) * 2 for size in lacking]
    return b.pad(x, [(0, 0)] * (x.rank - 3) + pads + [(0, 0)], fill)


@keras_layer("Resizing", ignores="bounding_box_format")
@operation("Resize")
def resizing(
    b: Importer,
    x: Value,
    *,
    height: int = 0,
    width: int = 0,
    size: Sequence[int] = (),
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Value:
    refuse_unless(fill_mode == "constant", f"fill_mode={fill_mode!r:.40} is not supported")
    layout, (height, width) = Layout(b, data_format, -3), size or (height, width)
    x = layout.enter(x if b.is_keras_3 else b.floats(x))
    if crop_to_aspect_ratio:
        x = _cropped_to_aspect(b, x, height, width)
    elif pad_to_aspect_ratio:
        x = _padded_to_aspect(b, x, height, width, fill_value)
    return layout.leave(resized(b, x, (height, width), interpolation, antialias))


@keras_layer("CenterCrop", ignores="bounding_box_format")
def center_crop(
    b: Importer, x: Value, *, height: int, width: int, data_format: str | None = None
) -> Value:
    layout = Layout(b, data_format, -3)
    x = layout.enter(b.floats(x))
    rows, columns = x.shape[-3:-1]

    def cropped() -> list[Value]:
        return [_centre(b, x, height, width)]

    def enlarged() -> list[Value]:
        return [resized(b, _cropped_to_aspect(b, x, height, width), (height, width), "bilinear")]

    fits = b.sizes(minimum(rows - height, columns - width)) >= 0
    return layout.leave(b.cond(fits, cropped, enlarged)[0])


@keras_layer("RandomCrop", ignores="bounding_box_format")
def random_crop(
    b: Importer,
    x: Value,
    training: bool = False,
    *,
    height: int,
    width: int,
    data_format: str | None = None,
) -> Value:
    """Outside training, Keras resizes up to 3.5, and does nothing from 3.8 on."""
    _refuse_randomness(b, training)
    if b.version >= (3, 8):
        return b.floats(x)
    refuse_unless(b.version < (3, 6), f"the RandomCrop of Keras {b.release} is not supported")
    size = height, width
    return resizing(b, x, size=size, crop_to_aspect_ratio=True, data_format=data_format)


@keras_layer("CategoryEncoding")
def category_encoding(
    b: Importer, x: Value, *, num_tokens: int, output_mode: str = "multi_hot", sparse: bool = False
) -> Value:
    refuse_unless(not sparse, "TFLite has no sparse results")
    indices = b.cast(x, I32)
    if output_mode == "one_hot":
        is_column = x.shape[-1:] == (1,) and (x.rank > 1 or not b.is_keras_3)
        return b.one_hot(b.squeeze(indices, -1) if is_column else indices, num_tokens)
    known = output_mode in ("multi_hot", "count") and x.rank <= 2
    refuse_unless(known, f"output_mode={output_mode!r:.40} is not supported at rank {x.rank}")
    marks = b.one_hot(b.with_rank(indices, max(x.rank, 1)), num_tokens)
    return b.sum(marks, -2) if output_mode == "count" else b.reduce_max(marks, -2)


@keras_layer("Discretization", ignores="num_bins epsilon")
def discretization(
    b: Importer,
    x: Value,
    *,
    bin_boundaries: Sequence[float] | None = None,
    output_mode: str = "int",
    sparse: bool = False,
) -> Value:
    refuse_unless(bin_boundaries is not None, "its adapted boundaries are not in its settings")
    boundaries = np.array(bin_boundaries, np.float32)
    bins = b.sum(b.cast(b.expand_dims(b.floats(x), -1) >= boundaries, I32), -1)
    if output_mode == "int":
        return b.cast(bins, I32 if b.version >= (3, 12) or b.layer.policy == "int32" else I64)
    count = len(boundaries) + 1
    return category_encoding(b, bins, num_tokens=count, output_mode=output_mode, sparse=sparse)
