"""Kernels that only move elements. They take any type, and return views where they can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.dims import static
from ...schema.tensor_types import Array, TensorType
from .registry import MAX_TENSOR_BYTES, KernelError, kernel


@kernel(ops.Reshape)
def reshape(op: ops.Reshape, x: Array) -> Array:
    return x.reshape(op.shape)


@kernel(ops.Transpose)
def transpose(op: ops.Transpose, x: Array) -> Array:
    return x.transpose(op.perm)


@kernel(ops.Concatenation)
def concatenate(op: ops.Concatenation, *parts: Array) -> Array:
    return np.concatenate(parts, op.axis)


@kernel(ops.Slice)
def slice_(op: ops.Slice, x: Array) -> Array:
    return x[(*(slice(at, at + n) for at, n in zip(op.begin, op.size, strict=True)), ...)]


@kernel(ops.StridedSlice)
def strided_slice(op: ops.StridedSlice, x: Array) -> Array:
    try:
        return x[(*ops.expand_index(op.index(), x.ndim), ...)]
    except IndexError as error:
        raise KernelError(str(error)) from None


def padded(x: Array, pads: Sequence[Sequence[Any]], value: Any = 0) -> Array:
    """np.pad with a constant, at a fraction of its overhead."""
    if not any(map(any, pads)):
        return x
    axes = list(zip(x.shape, pads, strict=True))
    shape = [before + n + after for n, (before, after) in axes]
    if math.prod(shape) * x.itemsize > MAX_TENSOR_BYTES:
        raise KernelError(f"padded to {shape}, its input is too large")
    result = np.full(shape, value, x.dtype)
    result[tuple(slice(before, before + n) for n, (before, _) in axes)] = x
    return result


@kernel(ops.Pad, ops.PadV2)
def pad(op: ops.Padding, x: Array, value: Array | None = None) -> Array:
    return padded(x, op.pads, 0 if value is None else value.reshape(()))


@kernel(ops.MirrorPad)
def mirror_pad(op: ops.MirrorPad, x: Array) -> Array:
    mode = "reflect" if op.mode == "REFLECT" else "symmetric"
    return np.pad(x, list(map(static, op.pads)), mode) if x.ndim else x


@kernel(ops.ReverseV2)
def reverse(op: ops.ReverseV2, x: Array) -> Array:
    return np.flip(x, op.axes) if op.axes else x


@kernel(ops.Tile)
def tile(op: ops.Tile, x: Array) -> Array:
    return np.tile(x, static(op.multiples))


@kernel(ops.BroadcastTo, ops.Fill)
def broadcast_to(op: ops.BroadcastTo | ops.Fill, x: Array) -> Array:
    return np.broadcast_to(x, static(op.shape))


@kernel(ops.DepthToSpace)
def depth_to_space(op: ops.DepthToSpace, x: Array) -> Array:
    (n, h, w, c), block = x.shape, op.block_size
    c //= block * block
    return x.reshape(n, h, w, block, block, c).swapaxes(2, 3).reshape(n, h * block, w * block, c)


@kernel(ops.SpaceToDepth)
def space_to_depth(op: ops.SpaceToDepth, x: Array) -> Array:
    (n, h, w, c), block = x.shape, op.block_size
    h, w = h // block, w // block
    return x.reshape(n, h, block, w, block, c).swapaxes(2, 3).reshape(n, h, w, block * block * c)


@kernel(ops.Squeeze, ops.ExpandDims)
def change_unit_axes(op: ops.Squeeze | ops.ExpandDims, x: Array) -> Array:
    return x.reshape(op.infer(TensorType(x.dtype, x.shape)).shape)


@kernel(ops.Pack)
def pack(op: ops.Pack, *parts: Array) -> Array:
    return np.stack(parts, op.axis)


@kernel(ops.Unpack)
def unpack(op: ops.Unpack, x: Array) -> tuple[Array, ...]:
    parts = np.moveaxis(x, op.axis, 0)
    return tuple(parts[at, ...] for at in range(op.count))


@kernel(ops.Splitting)
def split(op: ops.Splitting, x: Array) -> tuple[Array, ...]:
    ends = np.cumsum(static(op.sizes_of(TensorType(x.dtype, x.shape))))
    return tuple(np.split(x, ends[:-1], op.axis))


@kernel(ops.SpaceToBatchNd)
def space_to_batch(op: ops.SpaceToBatchNd, x: Array, value: int = 0) -> Array:
    x = padded(x, [(0, 0), *op.margins, (0, 0)], value)
    cells = (map(slice, cell, x.shape[1:], op.block) for cell in np.ndindex(op.block))
    return np.concatenate([x[(slice(None), *cell)] for cell in cells])


@kernel(ops.BatchToSpaceNd)
def batch_to_space(op: ops.BatchToSpaceNd, x: Array) -> Array:
    rank, batch = len(op.block), len(x) // math.prod(op.block)
    x = x.reshape(*op.block, batch, *x.shape[1:])
    x = np.moveaxis(x, range(rank), range(2, 2 * rank + 1, 2))
    sizes = [math.prod(x.shape[at : at + 2]) for at in range(1, 2 * rank, 2)]
    kept = (slice(a, size - b) for size, (a, b) in zip(sizes, op.margins, strict=True))
    return x.reshape(batch, *sizes, x.shape[-1])[(slice(None), *kept)]


@kernel(ops.Bitcast)
def bitcast(op: ops.Bitcast, x: Array) -> Array:
    return x.ravel().view(op.dtype).reshape(op.infer(TensorType(x.dtype, x.shape)).shape)
