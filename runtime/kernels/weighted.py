"""Convolutions and matrix products, as calls to BLAS wherever they can be."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...schema import ops
from ...schema.dims import static
from ...schema.tensor_types import F32, Array, TensorType
from .registry import kernel
from .windows import types_of, windows

_MAX_COLUMN_BYTES = 1 << 23  # of windows copied out at one time


def _biased(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        y += bias.reshape(-1)
    return y


@lru_cache(maxsize=1024)
def _pads(op: ops.Convolution, *shapes: tuple[int, ...]) -> ops.Pads:
    return op.pads([TensorType(F32, shape) for shape in shapes])


def _windows(op: ops.Convolution, x: Array, weights: Array, sizes: Sequence[int]) -> Array:
    return windows(x, _pads(op, x.shape, weights.shape), sizes, op.stride, op.dilation)


def _convolve(cells: Array, weights: Array) -> Array:
    """Windows times weights [out, *cells, in / groups]."""
    rank, channels, depth = weights.ndim - 1, len(weights), math.prod(weights.shape[1:])
    groups = cells.shape[-1] // weights.shape[-1]
    matrices = weights.reshape(groups, channels // groups, depth).swapaxes(1, 2)
    result = np.empty((*cells.shape[:rank], channels), cells.dtype)
    if not result.size:
        return result
    cells = cells.reshape(*cells.shape[:-1], groups, weights.shape[-1])
    for part in _parts(cells):
        columns = np.moveaxis(cells[part], -2, 0).reshape(groups, -1, depth)
        out = result[part].reshape(-1, groups, channels // groups).swapaxes(0, 1)
        np.matmul(columns, matrices, out=out)
    return result


def _parts(cells: Array) -> list[tuple[slice, ...]]:
    """Whole images, or rows of one, that are few enough to be copied."""
    batch, height = cells.shape[:2]
    rows = max(_MAX_COLUMN_BYTES * batch * height // max(cells.nbytes, 1), 1)
    if images := rows // height:
        return [(slice(at, at + images),) for at in range(0, batch, images)]
    starts = itertools.product(range(batch), range(0, height, rows))
    return [(slice(image, image + 1), slice(at, at + rows)) for image, at in starts]


@kernel(ops.Conv2D)
def conv_2d(op: ops.Conv2D, x: Array, weights: Array, bias: Array | None = None) -> Array:
    if weights.shape[1:] == (1, 1, x.shape[3]) and op.stride == (1, 1) and x.size:
        y = x.reshape(-1, x.shape[3]) @ weights[:, 0, 0].T
        return _biased(y, bias).reshape(*x.shape[:3], len(weights))
    return _biased(_convolve(_windows(op, x, weights, weights.shape[1:3]), weights), bias)


@kernel(ops.Conv3D)
def conv_3d(op: ops.Conv3D, x: Array, weights: Array, bias: Array | None = None) -> Array:
    cells = _windows(op, x, weights, weights.shape[:3])
    return _biased(_convolve(cells, np.moveaxis(weights, -1, 0)), bias)


@kernel(ops.DepthwiseConv2D)
def depthwise_conv_2d(
    op: ops.DepthwiseConv2D, x: Array, weights: Array, bias: Array | None = None
) -> Array:
    if weights.shape[3] != x.shape[3]:
        x = x.repeat(weights.shape[3] // x.shape[3], axis=3)
    cells = _windows(op, x, weights, weights.shape[1:3])
    batch, height, width, *window, channels = cells.shape
    if channels >= (256 if op.stride[1] == 1 else 32):
        return _biased(np.einsum("nhwijc,ijc->nhwc", cells, weights[0]), bias)
    # The inner loop is short with few channels, so it is given a whole row of the result.
    rows = cells.transpose(0, 1, 3, 4, 2, 5).reshape(batch, height, *window, width * channels)
    y = np.einsum("nhijr,ijr->nhr", rows, np.tile(weights[0], width))
    return _biased(y.reshape(batch, height, width, channels), bias)


def scatter_windows(
    x: Array,
    weights: Array,
    shape: Sequence[int],
    pads: ops.Pads,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    """A transposed convolution with weights [*cells, out, in]."""
    result, rows = np.zeros(shape, x.dtype), x.reshape(-1, x.shape[-1])
    for cell in np.ndindex(weights.shape[:-2]):
        sources, targets = [slice(None)], [slice(None)]
        for axis, (at, (before, _), stride) in enumerate(zip(cell, pads, strides, strict=True), 1):
            offset = at * dilations[axis - 1] - int(before)
            first = max(0, -(offset // stride))
            reached = range(first * stride + offset, shape[axis], stride)
            count = max(min(len(reached), x.shape[axis] - first), 0)
            sources.append(slice(first, first + count))
            targets.append(slice(reached.start, reached.start + count * stride, stride))
        products = (rows @ weights[cell].T).reshape(*x.shape[:-1], shape[-1])
        result[tuple(targets)] += products[tuple(sources)]
    return result


@kernel(ops.TransposeConv)
def transpose_conv(
    op: ops.TransposeConv, x: Array, weights: Array, bias: Array | None = None
) -> Array:
    pads, by_cell = op.pads(types_of(x, weights)), np.moveaxis(weights, 0, 2)
    return _biased(scatter_windows(x, by_cell, static(op.shape), pads, op.stride, (1, 1)), bias)


@kernel(ops.FullyConnected)
def fully_connected(
    op: ops.FullyConnected, x: Array, weights: Array, bias: Array | None = None
) -> Array:
    y = _biased(x.reshape(-1, weights.shape[1]) @ weights.T, bias)
    return y.reshape(*x.shape[:-1], len(weights)) if op.keep_num_dims else y


@kernel(ops.BatchMatMul)
def batch_matmul(op: ops.BatchMatMul, a: Array, b: Array) -> Array:
    return (a.swapaxes(-1, -2) if op.adj_x else a) @ (b.swapaxes(-1, -2) if op.adj_y else b)


@kernel(ops.Conv3DTranspose)
def transpose_conv_3d(
    op: ops.Conv3DTranspose, x: Array, weights: Array, bias: Array | None = None
) -> Array:
    pads = op.pads(types_of(x, weights))
    y = scatter_windows(x, weights, static(op.shape), pads, op.stride, op.dilation)
    return _biased(y, bias)
