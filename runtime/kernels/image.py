"""Pooling and resizing."""

from __future__ import annotations

import numpy as np

from ...schema import ops
from ...schema.tensor_types import F32, I64, Array
from .registry import KernelError, kernel
from .windows import types_of


def _pool_axis(
    x: Array, ufunc: np.ufunc, axis: int, size: int, stride: int, before: int, count: int
) -> Array:
    """Combine each window's cells along one axis. Cells outside the image take no part."""
    length = x.shape[axis]
    if count == 1:
        inside = x.swapaxes(0, axis)[: size - before].swapaxes(0, axis)
        return ufunc.reduce(inside, axis, x.dtype, keepdims=True)
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    result = np.empty(shape, x.dtype)
    source, target = x.swapaxes(0, axis), result.swapaxes(0, axis)
    # Every window holds the cell at offset 0, since less than a window is padded.
    target[...] = source[::stride][:count]
    for offset in range(max(-before, 1 - length), min(size - before, length)):
        if offset:
            first = max(0, -(offset // stride))
            cells = source[first * stride + offset :: stride][: max(count - first, 0)]
            part = target[first : first + len(cells)]
            ufunc(part, cells, out=part)
    return result


def pool(op: ops.Pool2D, x: Array, ufunc: np.ufunc) -> Array:
    types = types_of(x)
    counts = op.infer(*types).shape[1:3]
    for axis, size, stride, (before, _), count in zip(
        (1, 2), op.filter, op.stride, op.pads(types), counts, strict=True
    ):
        x = _pool_axis(x, ufunc, axis, size, stride, int(before), int(count))
    return x


def window_sizes(op: ops.Pool2D, x: Array) -> Array:
    """How many cells of the image each window holds."""
    return pool(op, np.ones((1, *x.shape[1:3], 1), x.dtype), np.add)


@kernel(ops.MaxPool2D)
def max_pool(op: ops.MaxPool2D, x: Array) -> Array:
    return pool(op, x, np.maximum)


@kernel(ops.AveragePool2D)
def average_pool(op: ops.Pool2D, x: Array) -> Array:
    if x.dtype.kind == "f":
        return pool(op, x, np.add) / window_sizes(op, x)
    wide = x.astype(I64)
    total, count = pool(op, wide, np.add), window_sizes(op, wide)
    return (np.sign(total) * ((abs(total) + count // 2) // count)).astype(x.dtype)


def _positions(op: ops.Resize, length: int, count: int) -> Array:
    """Where each result cell, or its centre, lies in the input; in float32, as in the runtime."""
    if not length:
        raise KernelError("an empty image cannot be resized")
    corners = int(op.align_corners and count > 1)
    step = np.float32(length - corners) / np.float32(count - corners)
    return (np.arange(count, dtype=F32) + 0.5 * op.half_pixel_centers) * step


@kernel(ops.ResizeNearestNeighbor)
def resize_nearest(op: ops.ResizeNearestNeighbor, x: Array) -> Array:
    for axis in (2, 1):
        positions = _positions(op, x.shape[axis], int(op.size[axis - 1])).astype(np.float64)
        x = x.take((positions + 0.5 * op.align_corners).astype(I64), axis, mode="clip")
    return x


def neighbours(op: ops.ResizeBilinear, x: Array, axis: int) -> tuple[Array, Array, Array]:
    """For each result cell along an axis: the cells on either side, and the second one's weight."""
    length = x.shape[axis]
    positions = _positions(op, length, int(op.size[axis - 1])) - 0.5 * op.half_pixel_centers
    low, high = (end(positions).clip(0, length - 1) for end in (np.floor, np.ceil))
    return low.astype(I64), high.astype(I64), (positions - low).reshape(-1, *[1] * (3 - axis))


@kernel(ops.ResizeBilinear)
def resize_bilinear(op: ops.ResizeBilinear, x: Array) -> Array:
    y = x
    for axis in (2, 1):
        low, high, weight = neighbours(op, x, axis)
        y = y.take(low, axis) * (1 - weight) + y.take(high, axis) * weight
    return y.astype(x.dtype, copy=False)


@kernel(ops.L2Pool2D)
def l2_pool(op: ops.L2Pool2D, x: Array) -> Array:
    return np.sqrt(average_pool(op, x * x))
