"""Pooling over any number of axes, with any padding and dilation. Data is [N, *spatial, C]."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ....schema import ops
from ....schema.dims import Dim, ceil_divide, maximum, minimum, product
from ....schema.errors import require
from ....schema.ops import Pads, dilated
from ....schema.tensor_types import F32, DType
from ..builder import Builder
from ..graph import Value
from . import expect_few_steps
from .convolution import PadsOrMode, builtin_padding, every_nth, explicit_pads, pad_spatial


def lowest(dtype: DType) -> float:
    """What no element is less than."""
    return -math.inf if dtype.kind == "f" else 0 if dtype.kind == "b" else int(np.iinfo(dtype).min)


def ceil_mode_pads(
    pads: Pads, sizes: Sequence[Dim], spans: Sequence[Dim], stride: Sequence[int]
) -> Pads:
    """What to add to `pads` so that a last, partial window counts, if it starts before them."""
    extra = []
    for (before, after), size, span, step in zip(pads, sizes, spans, stride, strict=True):
        padded = before + size + after
        steps = minimum(ceil_divide(padded - span, step), (before + size - 1) // step)
        extra.append((0, maximum(0, steps * step + span - padded)))
    return tuple(extra)


def max_pool(
    b: Builder,
    x: Value,
    window: Sequence[int],
    stride: Sequence[int],
    pads: PadsOrMode = "VALID",
    dilation: Sequence[int] | None = None,
) -> Value:
    dilation = dilation or (1,) * len(window)
    pads = explicit_pads(pads, x.shape[1:-1], dilated(window, dilation), stride)
    has_builtin = _has_builtin(x, dilation)
    if has_builtin and (padding := builtin_padding(pads, x.shape[1:-1], window, stride)):
        return _pool(b, ops.MaxPool2D, x, window, stride, padding)
    x = pad_spatial(b, x, pads, b.constant(lowest(x.dtype), x.dtype, x.quantization))
    if has_builtin:
        return _pool(b, ops.MaxPool2D, x, window, stride, "VALID")
    return reduce_window(b, b.maximum, x, (1, *window, 1), (1, *stride, 1), (1, *dilation, 1))


def average_pool(
    b: Builder,
    x: Value,
    window: Sequence[int],
    stride: Sequence[int],
    pads: PadsOrMode = "VALID",
    dilation: Sequence[int] | None = None,
) -> Value:
    """Padded cells do not count. Where they should, pad `x` first."""
    dilation = dilation or (1,) * len(window)
    spans = dilated(window, dilation)
    pads = explicit_pads(pads, x.shape[1:-1], spans, stride)
    padding = builtin_padding(pads, x.shape[1:-1], spans, stride)
    if padding and _has_builtin(x, dilation):
        return _pool(b, ops.AveragePool2D, x, window, stride, padding)
    if padding == "VALID":
        sums = reduce_window(b, b.add, x, (1, *window, 1), (1, *stride, 1), (1, *dilation, 1))
        return sums / math.prod(window)
    inside = b.broadcast_to(b.constant(1, x.dtype), (1, *x.shape[1:-1], 1))
    means, shares = (
        average_pool(b, pad_spatial(b, cells, pads), window, stride, "VALID", dilation)
        for cells in (x, inside)
    )
    return means / shares


def max_pool_indices(
    b: Builder,
    x: Value,
    pooled: Value,
    window: Sequence[int],
    stride: Sequence[int],
    pads: PadsOrMode = "VALID",
    dilation: Sequence[int] | None = None,
) -> Value:
    """Where `max_pool` found each result first: int32 row-major positions on the spatial axes."""
    sizes, dilation = x.shape[1:-1], dilation or (1,) * len(window)
    pads = explicit_pads(pads, sizes, dilated(window, dilation), stride)
    positions, nowhere = b.reshape(b.iota(product(sizes)), (1, *sizes, 1)), 2**31 - 1
    values = patches(b, pad_spatial(b, x, pads), window, stride, dilation)
    places = patches(b, pad_spatial(b, positions, pads, nowhere), window, stride, dilation)
    return b.reduce_min(b.select(b.equal(values, b.expand_dims(pooled, -2)), places, nowhere), -2)


def patches(
    b: Builder, x: Value, window: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Value:
    """The cells of each unpadded window: [N, *windows, cells, C]."""
    spans = dilated(window, dilation)
    for axis, size in reversed(list(enumerate(window))):
        starts = b.iota(ops.window_count(x.shape[axis + 1], spans[axis], stride[axis], "VALID"))
        cells = b.expand_dims(starts * stride[axis], 1) + b.iota(size) * dilation[axis]
        x = b.gather(x, cells, axis + 1)
    last = x.rank - 1
    x = b.transpose(x, (0, *range(1, last, 2), *range(2, last, 2), last))
    return b.reshape(x, (*x.shape[: len(window) + 1], math.prod(window), x.shape[-1]))


def reduce_window(
    b: Builder,
    combine: Callable[[Value, Value], Value],
    x: Value,
    window: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> Value:
    """Combine each unpadded window, given on all axes, with a commutative, associative function."""
    expect_few_steps(max(window, default=0), "a window with no builtin")
    spans = dilated(window, dilation)
    for axis, (size, step, gap) in enumerate(zip(window, stride, dilation, strict=True)):
        count = ops.window_count(x.shape[axis], spans[axis], step, "VALID")
        taps = (every_nth(b, x, axis, at, count, step) for at in range(0, size * gap, gap))
        x = reduce(combine, taps)
    return x


def _has_builtin(x: Value, dilation: Sequence[int]) -> bool:
    return set(dilation) == {1} and (x.dtype == F32 or x.quantization is not None)


def _pool(
    b: Builder,
    op: type[ops.Pool2D],
    x: Value,
    window: Sequence[int],
    stride: Sequence[int],
    padding: str,
) -> Value:
    require(window, "a pool needs a spatial axis")
    if len(window) == 1:
        return b.squeeze(_pool(b, op, b.expand_dims(x, 1), (1, *window), (1, *stride), padding), 1)
    if len(window) == 2:
        return b.emit(op(tuple(window), stride=tuple(stride), padding=padding), x)
    # Pooling is separable: the later axes first, then the first.
    batch, depth, *rest = x.shape
    x = _pool(b, op, b.reshape(x, (batch * depth, *rest)), window[1:], stride[1:], padding)
    rest = x.shape[1:]
    x = b.reshape(x, (batch, depth, product(rest[:-1]), rest[-1]))
    x = _pool(b, op, x, (window[0], 1), (stride[0], 1), padding)
    return b.reshape(x, (*x.shape[:2], *rest))
