"""Kernels that combine the elements along axes."""

from __future__ import annotations

import math

import numpy as np

from ...schema import ops
from ...schema.dims import static
from ...schema.tensor_types import C64, F64, I32, I64, Array
from .binary import divide
from .movement import padded
from .registry import KernelError, kernel
from .unary import in_blocks

_UFUNCS: dict[type[ops.Op], np.ufunc] = {
    ops.Sum: np.add, ops.ReduceProd: np.multiply,
    ops.ReduceAny: np.logical_or, ops.ReduceAll: np.logical_and,
}  # fmt: skip


@kernel(*_UFUNCS)
def reduce(op: ops.Reduce, x: Array) -> Array:
    return _UFUNCS[type(op)].reduce(x, op.axes, x.dtype, keepdims=op.keep_dims)


def limits(x: Array) -> tuple[float, float]:
    """The least and the greatest finite value of the array's type."""
    if x.dtype.kind == "b":
        return False, True
    info = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    return info.min, info.max  # pyright: ignore[reportReturnType]


@kernel(ops.ReduceMax, ops.ReduceMin)
def extremum(op: ops.Reduce, x: Array) -> Array:
    ufunc, end = (np.maximum, 0) if isinstance(op, ops.ReduceMax) else (np.minimum, 1)
    if x.size:
        return ufunc.reduce(x, op.axes, keepdims=op.keep_dims)
    return ufunc.reduce(x, op.axes, keepdims=op.keep_dims, initial=limits(x)[end])


@kernel(ops.Mean)
def mean(op: ops.Mean, x: Array) -> Array:
    count = math.prod(x.shape[axis] for axis in op.axes)
    wide = I64 if x.dtype.kind in "iu" else np.promote_types(x.dtype, np.float32)
    total = np.add.reduce(x, op.axes, wide, keepdims=op.keep_dims)
    return divide(op, total, np.array(count, wide)).astype(x.dtype, copy=False)


@kernel(ops.ArgExtremum)
def arg_extremum(op: ops.ArgExtremum, x: Array) -> Array:
    if not x.shape[op.axis]:
        raise KernelError("an empty axis has no extreme value")
    return (np.argmax if isinstance(op, ops.ArgMax) else np.argmin)(x, op.axis).astype(op.dtype)


@kernel(ops.Cumsum)
def cumsum(op: ops.Cumsum, x: Array) -> Array:
    order = slice(None, None, -1 if op.reverse else 1)
    x = x.swapaxes(0, op.axis)[order]
    if op.exclusive:
        x = np.concatenate([np.zeros_like(x[:1]), x[:-1]])
    return x.cumsum(0, x.dtype)[order].swapaxes(0, op.axis)


def below_row_maximum(x: Array) -> Array:
    return x - x.max(-1, keepdims=True) if x.size else x.copy()


@kernel(ops.Softmax)
def softmax(op: ops.Softmax, x: Array) -> Array:
    def block(rows: Array, out: Array) -> None:
        np.subtract(rows, rows.max(-1, keepdims=True), out=out)
        if op.beta != 1:
            out *= op.beta
        np.exp(out, out=out)
        out /= out.sum(-1, keepdims=True)

    return in_blocks(block, x, x.shape[-1])


@kernel(ops.LogSoftmax)
def log_softmax(op: ops.LogSoftmax, x: Array) -> Array:
    y = below_row_maximum(x)
    y -= np.log(np.exp(y).sum(-1, keepdims=True))
    return y


@kernel(ops.L2Normalization)
def l2_normalization(op: ops.L2Normalization, x: Array) -> Array:
    return x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), 1e-6)


@kernel(ops.LocalResponseNormalization)
def local_response_normalization(op: ops.LocalResponseNormalization, x: Array) -> Array:
    channels = x.shape[-1]
    radius = min(max(op.radius, 0), channels)
    squares = padded(x * x, [*[(0, 0)] * (x.ndim - 1), (radius, radius)])
    total = np.zeros_like(x)
    for at in range(2 * radius + 1):
        total += squares[..., at : at + channels]
    return x * (op.bias + op.alpha * total) ** -op.beta


@kernel(ops.TopKV2)
def top_k(op: ops.TopKV2, x: Array) -> tuple[Array, Array]:
    descending = -x if x.dtype.kind == "f" else ~x
    indices = np.argsort(descending, axis=-1, kind="stable")[..., : op.k]
    return np.take_along_axis(x, indices, -1), indices.astype(I32)


@kernel(ops.Rfft2D)
def rfft_2d(op: ops.Rfft2D, x: Array) -> Array:
    return np.fft.rfft2(x.astype(F64), static(op.lengths)).astype(C64)
