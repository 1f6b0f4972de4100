"""Quantized bilinear resizing."""

from __future__ import annotations

import numpy as np

from ...schema import ops
from ...schema.errors import require
from ...schema.tensor_types import F32, I64, U8, Array
from ..kernels.image import neighbours
from .dialects import Dialect
from .fixed_point import shift_right
from .site import Site, quantized
from .tables import Function

_BITS = 10  # of a position's fraction
_ONE = 1 << _BITS


def _fixed_point_neighbours(
    op: ops.ResizeBilinear, length: int, count: int
) -> tuple[Array, Array, Array]:
    corners = int(op.align_corners and count > 1)
    step = (_ONE * (length - corners) + (count - corners) // 2) // (count - corners)
    positions = np.arange(count) * step + (step // 2 - _ONE // 2) * op.half_pixel_centers
    low = (positions >> _BITS).clip(0, length - 1)
    return low, ((positions + _ONE - 1) >> _BITS).clip(0, length - 1), positions - _ONE * low


def _in_floats(op: ops.ResizeBilinear, x: Array) -> Array:
    """Adds the four corners in the runtime's order, on which the rounding of ties depends."""
    (top, bottom, down), (left, right, across) = neighbours(op, x, 1), neighbours(op, x, 2)
    corners = (
        x.take(row, 1).take(column, 2).astype(F32) * row_weight * column_weight
        for column, column_weight in ((left, 1 - across), (right, across))
        for row, row_weight in ((top, 1 - down), (bottom, down))
    )
    return np.asarray(sum(corners) + 0.5).astype(x.dtype)


@quantized(ops.ResizeBilinear)
def bind_resize_bilinear(site: Site, dialect: Dialect) -> Function:
    op, (x,) = site.op, site.inputs
    require(x.size and site.outputs[0].size, "an empty image cannot be resized")
    if x.dtype == U8:
        return lambda image: _in_floats(op, image)
    axes = [
        (axis, *_fixed_point_neighbours(op, x.shape[axis], op.size[axis - 1])) for axis in (2, 1)
    ]

    def run(image: Array) -> Array:
        y = image.astype(I64)
        for axis, low, high, weight in axes:
            weight = weight.reshape(-1, *[1] * (3 - axis))
            y = y.take(low, axis) * (_ONE - weight) + y.take(high, axis) * weight
        return shift_right(y, 2 * _BITS).astype(image.dtype)

    return run
