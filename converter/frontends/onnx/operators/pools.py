"""Pooling, and its inverse."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .....schema.dims import product
from .....schema.errors import Unsupported, require
from .....schema.ops import Pads
from .....schema.tensor_types import I32, I64
from ....ir.builder import Builder
from ....ir.composites import pooling
from ....ir.composites.convolution import pad_spatial
from ....ir.composites.indexing import scatter_rows
from ....ir.graph import Value
from ..registry import onnx_op
from .windows import Ints, Window, window_of

if TYPE_CHECKING:
    from ..importer import Importer


def _overhang(x: Value, window: Window, ceil_mode: int) -> Pads:
    if not ceil_mode:
        return ((0, 0),) * len(window.pads)
    return pooling.ceil_mode_pads(window.pads, x.shape[2:], window.spans, window.strides)


def _all_pads(x: Value, window: Window, ceil_mode: int) -> Pads:
    pairs = zip(window.pads, _overhang(x, window, ceil_mode), strict=True)
    return tuple((before, after + extra) for (before, after), (_, extra) in pairs)


@onnx_op("MaxPool")
def max_pool(
    b: Importer,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Value]:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    settings = kernel_shape, window.strides, _all_pads(x, window, ceil_mode), window.dilations
    y = pooling.max_pool(b, b.channels_last(x), *settings)
    if not b.is_used(1):
        return [b.channels_first(y)]
    places = b.channels_first(pooling.max_pool_indices(b, b.channels_last(x), y, *settings))
    batch, channels, *sizes = x.shape
    if storage_order:
        column_major = b.transpose(b.reshape(b.iota(product(sizes)), sizes[::-1]))
        places = b.gather(b.reshape(column_major, [product(sizes)]), places)
    planes = b.reshape(b.iota(batch * channels), (batch, channels, *(1 for _ in sizes)))
    return [b.channels_first(y), b.cast(planes * product(sizes) + places, I64)]


@onnx_op("MaxUnpool")
def max_unpool(
    b: Builder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(x.shape[2:], kernel_shape, strides, (), pads)
    axes = zip(x.shape[2:], window.strides, window.spans, window.pads, strict=True)
    sizes = ((size - 1) * step + span - sum(pair) for size, step, span, pair in axes)
    shape = b.dims_of(output_shape, 0) if output_shape else (*x.shape[:2], *sizes)
    zeros = b.broadcast_to(b.constant(0, x.dtype), [product(shape)])
    positions, values = (b.reshape(part, [x.type.size]) for part in (b.cast(indices, I32), x))
    return b.reshape(scatter_rows(b, zeros, positions, values), shape)


@onnx_op("AveragePool")
def average_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Not all of dilations, count_include_pad and a window that ceil_mode adds."""
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    counted = b.channels_last(x)
    if count_include_pad:
        counted, uncounted = pad_spatial(b, counted, window.pads), _overhang(x, window, ceil_mode)
        # Without dilations this is PyTorch's and onnxruntime's pool, which models rely on.
        if max(window.dilations) > 1 and set(uncounted) != {(0, 0)}:
            raise Unsupported(
                "a dilated window past the padding has two meanings with count_include_pad: "
                "ONNX's own reference counts those cells, and onnxruntime does not",
                hint="export with count_include_pad=0, or with pads in place of ceil_mode",
            )
    else:
        uncounted = _all_pads(x, window, ceil_mode)
    y = pooling.average_pool(b, counted, kernel_shape, window.strides, uncounted, window.dilations)
    return b.channels_first(y)


@onnx_op("LpPool")
def lp_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)

    def sums(powers: Value) -> Value:
        padded = pad_spatial(b, b.channels_last(powers), _all_pads(x, window, ceil_mode))
        y = pooling.average_pool(b, padded, kernel_shape, window.strides, "VALID", window.dilations)
        return b.channels_first(y) * product(kernel_shape)

    return lp_norm(x, p, sums)


def lp_norm(x: Value, p: int, total: Callable[[Value], Value]) -> Value:
    require(p > 0, "p must be positive")
    return total((abs(x) if p % 2 else x) ** p) ** (1 / p)


@onnx_op("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    return b.mean(x, range(2, x.rank), keep_dims=True)


@onnx_op("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    return b.reduce_max(x, range(2, x.rank), keep_dims=True)


@onnx_op("GlobalLpPool")
def global_lp_pool(b: Builder, x: Value, *, p: int = 2) -> Value:
    return lp_norm(x, p, lambda powers: b.sum(powers, range(2, x.rank), keep_dims=True))
