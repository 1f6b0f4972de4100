"""Operators over boxes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .....schema.dims import minimum
from .....schema.errors import require
from .....schema.tensor_types import I64
from ....ir.builder import Builder
from ....ir.composites import sampling, suppression
from ....ir.graph import Value
from ..registry import onnx_op

if TYPE_CHECKING:
    from ..importer import Importer


@onnx_op("NonMaxSuppression")
def non_max_suppression(
    b: Importer,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """For targets other than cpu, rows are padded with zeros, and `OUTPUT_count` is added."""
    if center_point_box:
        centers, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = b.concatenate([centers - halves, centers + halves], -1)
    most = minimum(b.dims_of(limit)[0], 2**30) if limit else 0
    static = b.options.target != "cpu" and not b.in_subgraph
    settings = most, overlap or 0.0, threshold or -math.inf, static
    rows, count = suppression.selected_rows(
        b, *suppression.suppress_per_class(b, boxes, scores, *settings), static
    )
    if static:
        b.extra_outputs[f"{b.node.output[0]}_count"] = count
    return b.cast(rows, I64)


def _corners(b: Builder, boxes: Value) -> list[Value]:
    """Rows (x, y, x, y) as two matrices of rows (y, x)."""
    return b.split(b.gather(boxes, [1, 0, 3, 2], 1), 2, 1)


def _roi_align(default_coordinates: str) -> Callable[..., Value]:
    def importer(
        b: Builder,
        x: Value,
        boxes: Value,
        images: Value,
        *,
        coordinate_transformation_mode: str = default_coordinates,
        mode: str = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Value:
        offset = {"half_pixel": 0.5, "output_half_pixel": 0}.get(coordinate_transformation_mode)
        require(offset is not None, f"{coordinate_transformation_mode!r} is not defined")
        starts, ends = _corners(b, boxes * spatial_scale - offset)
        extents = ends - starts if offset else b.maximum(ends - starts, 1)
        settings = (output_height, output_width), sampling_ratio, mode
        y = sampling.roi_align(b, b.channels_last(x), images, starts, extents, *settings)
        return b.channels_first(y)

    return importer


onnx_op("RoiAlign")(_roi_align("output_half_pixel"))
onnx_op("RoiAlign", since=16)(_roi_align("half_pixel"))


@onnx_op("MaxRoiPool")
def max_roi_pool(
    b: Builder, x: Value, regions: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    boxes = regions[:, 1:] * spatial_scale
    starts, ends = _corners(b, b.sign(boxes) * b.floor(abs(boxes) + 0.5))
    extents = b.maximum(ends - starts + 1, 1)
    y = sampling.roi_max_pool(b, b.channels_last(x), regions[:, 0], starts, extents, pooled_shape)
    return b.channels_first(y)
