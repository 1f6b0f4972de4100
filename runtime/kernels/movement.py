"""Kernels that only move elements. They take any type, and return views where they can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schema import ops
from ...schema.dims import static
from ...schema.tensor_types import Array
from .registry import KernelError, kernel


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
    result = np.full([before + n + after for n, (before, after) in axes], value, x.dtype)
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
    return np.tile(x, op.multiples)


@kernel(ops.BroadcastTo, ops.Fill)
def broadcast_to(op: ops.BroadcastTo | ops.Fill, x: Array) -> Array:
    return np.broadcast_to(x, op.shape)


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
