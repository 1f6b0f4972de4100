"""Resizing and cropping images, and choosing among boxes."""

from __future__ import annotations

import math
from collections.abc import Callable

from .....schema import ops
from .....schema.dims import Dim, maximum, minimum
from .....schema.errors import Unsupported, require
from .....schema.tensor_types import F32, I32
from ....ir.builder import Builder
from ....ir.composites.resize import Sampling, resize
from ....ir.composites.suppression import suppress_per_class
from ....ir.graph import Value
from .table import known, tf_op

_KERNELS = {
    "triangle": "linear",
    "keyscubic": "cubic",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
}


def _image_size(b: Builder, x: Value, size: Value) -> tuple[Dim, Dim]:
    ops.expect_rank(x.type, 4)
    height, width = b.dims_of(size, least=1)
    return height, width


def _resize(mode: str) -> Callable[..., Value]:
    def importer(
        b: Builder,
        x: Value,
        size: Value,
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> Value:
        require(not (align_corners and half_pixel_centers), "both ways to place pixels are set")
        sizes = _image_size(b, x, size)
        x = x if mode == "nearest" else b.cast(x, F32)
        if sizes == x.shape[1:3]:
            return x
        if mode == "cubic":
            return _resize_bicubic(b, x, sizes, align_corners, half_pixel_centers)
        if mode == "nearest" and x.dtype not in (ops.ResizeNearestNeighbor.dtypes or ()):
            coordinates = "tf_half_pixel_for_nn" if half_pixel_centers else "asymmetric"
            places = (
                ("align_corners", "round_prefer_ceil") if align_corners else (coordinates, "floor")
            )
            return resize(b, x, dict(enumerate(sizes, 1)), Sampling("nearest", *places))
        builtin = b.resize_bilinear if mode == "linear" else b.resize_nearest_neighbor
        return builtin(x, sizes, bool(align_corners), bool(half_pixel_centers))

    return importer


tf_op("ResizeBilinear")(_resize("linear"))
tf_op("ResizeNearestNeighbor")(_resize("nearest"))
tf_op("ResizeBicubic")(_resize("cubic"))


def _resize_bicubic(
    b: Builder, x: Value, sizes: tuple[Dim, Dim], align_corners: bool, half_pixel_centers: bool
) -> Value:
    if half_pixel_centers:
        how = Sampling("cubic", cubic_a=-0.5, exclude_outside=True, grid=1024)
    else:
        how = Sampling("cubic", "align_corners" if align_corners else "asymmetric", grid=1024)
    return resize(b, x, dict(enumerate(sizes, 1)), how)


@tf_op("ResizeArea")
def resize_by_area(b: Builder, x: Value, size: Value, *, align_corners: bool = False) -> Value:
    """Each pixel is the mean of the region that it covers."""
    x = b.cast(x, F32)
    for axis, new in enumerate(_image_size(b, x, size), 1):
        old, ends = x.shape[axis], int(align_corners and new > 1)
        step = b.value(old - ends, F32) / (new - ends)
        starts, cells = b.iota(new, F32) * step, b.expand_dims(b.iota(old, F32), 1)
        cell_ends = b.select(cells < old - 1, cells + 1, math.inf)  # the last pixel goes on
        shares = b.relu(b.minimum(starts + step, cell_ends) - b.maximum(starts, cells)) / step
        x = b.move_axis(b.move_axis(x, axis, -1) @ shares, -1, axis)
    return x


@tf_op("ScaleAndTranslate")
def scale_and_translate(
    b: Builder,
    x: Value,
    size: Value,
    scale: Value,
    translation: Value,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    if kernel_type not in _KERNELS or any(known(translation, "the translation")):
        raise Unsupported(
            f"only resizing with {', '.join(_KERNELS)}, and no translation, is converted",
            hint="resize with method='bilinear', 'bicubic' or 'lanczos3'",
        )
    how = Sampling(_KERNELS[kernel_type], cubic_a=-0.5, antialias=antialias, exclude_outside=True)
    sizes = dict(enumerate(_image_size(b, x, size), 1))
    y = resize(b, b.cast(x, F32), sizes, how, dict(enumerate(b.unstack(scale), 1)))
    # Places beyond the scaled image are zero.
    for axis, count in sizes.items():
        inside = b.iota(count, F32) + 0.5 <= scale[axis - 1] * x.shape[axis]
        if inside.array is None or not inside.array.all():
            y = b.select(b.expand_dims(inside, range(1, 4 - axis)), y, 0)
    return y


@tf_op("CropAndResize")
def crop_and_resize(
    b: Builder,
    x: Value,
    boxes: Value,
    image_numbers: Value,
    size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    sizes, (batch, height, width, channels) = _image_size(b, x, size), x.shape
    pixels = b.reshape(b.cast(x, F32), (batch * height * width, channels))
    places, inside = [], []
    for axis, count in enumerate(sizes):
        start, end = (b.expand_dims(boxes[:, axis + side], 1) for side in (0, 2))
        last = b.value(x.shape[axis + 1] - 1, F32)
        spread = start * last + b.iota(count, F32) * ((end - start) * last / maximum(count - 1, 1))
        place = b.select(b.sizes(count) > 1, spread, (start + end) * 0.5 * last)
        place = b.expand_dims(place, 2 - axis)  # [boxes, rows, 1] or [boxes, 1, columns]
        inside.append((place >= 0) & (place <= last))
        places.append(b.clip(place, 0, last))
    first_rows = b.expand_dims(image_numbers, (1, 2)) * height

    def at(rows: Value, columns: Value) -> Value:
        return b.gather(pixels, (first_rows + b.cast(rows, I32)) * width + b.cast(columns, I32))

    def blend(sample: Callable[[Value], Value], place: Value) -> Value:
        low, high = sample(below := b.floor(place)), sample(b.ceil(place))
        return low + (high - low) * b.expand_dims(place - below, -1)

    if method == "nearest":
        y = at(*(b.floor(place + 0.5) for place in places))
    else:
        y = blend(lambda rows: blend(lambda columns: at(rows, columns), places[1]), places[0])
    return b.select(b.expand_dims(inside[0] & inside[1], -1), y, extrapolation_value)


@tf_op("AdjustContrastv2")
def adjust_contrast(b: Builder, x: Value, factor: Value) -> Value:
    mean = b.mean(x, (-3, -2), keep_dims=True)
    return (x - mean) * factor + mean


@tf_op("NonMaxSuppression")
def suppress_by_attribute(
    b: Builder, boxes: Value, scores: Value, limit: Value, *, iou_threshold: float = 0.5
) -> Value:
    return suppress(b, boxes, scores, limit, b.constant(iou_threshold))[0]


@tf_op(
    "NonMaxSuppressionV2",
    "NonMaxSuppressionV3",
    "NonMaxSuppressionV4",
    outputs="selected_indices valid_outputs",
)
def suppress(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    threshold: Value | None = None,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, Value]:
    (most,) = b.dims_of(limit, least=0)
    batched = b.with_rank(boxes, 3), b.with_rank(scores, 3)
    indices, counts = suppress_per_class(b, *batched, most, overlap, threshold or -math.inf)
    count = b.reshape(counts, ())
    return _with_length(b, indices[0, 0], most if pad_to_max_output_size else count), count


@tf_op("NonMaxSuppressionV5", outputs="selected_indices selected_scores valid_outputs")
def suppress_softly(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    threshold: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    (most,) = b.dims_of(limit, least=0)
    if known(sigma, "soft_nms_sigma"):
        # TensorFlow then only lowers scores, and no overlap removes a box outright.
        inputs = [boxes, scores, b.constant(1.0), threshold, sigma]
        indices, kept, count = b.emit_all(ops.NonMaxSuppressionV5(most), inputs)
    else:
        indices, count = suppress(
            b, boxes, scores, limit, overlap, threshold, pad_to_max_output_size=True
        )
        kept = b.select(b.iota(most) < count, b.gather(b.pad(scores, [(0, 1)]), indices), 0)
    length = most if pad_to_max_output_size else count
    return [_with_length(b, indices, length), _with_length(b, kept, length), count]


def _with_length(b: Builder, x: Value, length: Dim | Value) -> Value:
    if isinstance(length, Value):
        return b.narrow(x, 0, 0, b.dims_of(length, least=0)[0])
    return b.pad(x, [(0, length - x.shape[0])])


@tf_op(
    "CombinedNonMaxSuppression", outputs="nmsed_boxes nmsed_scores nmsed_classes valid_detections"
)
def suppress_all_classes(
    b: Builder,
    boxes: Value,
    scores: Value,
    class_limit: Value,
    total_limit: Value,
    overlap: Value,
    threshold: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Value]:
    """Boxes are [batch, n, 1 or classes, 4], and scores [batch, n, classes]."""
    (batch, n, classes), versions = scores.shape, boxes.shape[2]
    (per_class,), (total,) = b.dims_of(class_limit, least=1), b.dims_of(total_limit, least=1)
    total = minimum(total, per_class * classes) if pad_per_class else total
    boxes, scores = b.transpose(boxes, (0, 2, 1, 3)), b.transpose(scores, (0, 2, 1))
    groups = (batch, classes) if versions == 1 else (batch * classes, 1)
    grouped = b.reshape(boxes, (groups[0], n, 4)), b.reshape(scores, (*groups, n))
    indices, counts = suppress_per_class(b, *grouped, per_class, overlap, threshold)
    slots = indices.shape[-1]
    valid = b.iota(slots) < b.expand_dims(counts, -1)
    candidates = b.select(valid, b.gather(grouped[1], indices, 2, 2), -math.inf)
    candidates, indices = (b.reshape(x, (batch, classes * slots)) for x in (candidates, indices))
    best, places = b.top_k(candidates, minimum(total, classes * slots))
    labels, indices = places // slots, b.gather(indices, places, 1, 1)
    rows = indices if versions == 1 else labels * n + indices
    chosen = b.gather(b.reshape(boxes, (batch, versions * n, 4)), rows, 1, 1)
    found = b.minimum(b.sum(b.reshape(counts, (batch, classes)), 1), total)
    valid = b.iota(best.shape[1]) < b.expand_dims(found, 1)

    def padded(x: Value) -> Value:
        x = b.select(b.expand_dims(valid, range(2, x.rank)), x, 0)
        return b.pad(x, [(0, 0), (0, total - x.shape[1]), (0, 0)][: x.rank])

    chosen = b.clip(chosen, 0, 1) if clip_boxes else chosen
    return [*map(padded, (chosen, best, b.cast(labels, F32))), found]
