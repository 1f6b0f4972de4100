"""Convolutions, pools, dense layers and norms. ONNX puts channels on axis 1."""

from __future__ import annotations

from collections.abc import Sequence

from .....schema.dims import Dim
from .....schema.errors import Unsupported, require
from .....schema.ops import Pads, dilated, normalize_axis, same_pads
from ....ir.builder import Builder
from ....ir.composites.convolution import convolution, pad_spatial
from ....ir.composites.pooling import average_pool, ceil_mode_pads, max_pool
from ....ir.graph import Value
from ..registry import onnx_op

Ints = Sequence[int]


def _pads(
    auto_pad: str, pads: Ints, sizes: Sequence[Dim], spans: Sequence[Dim], strides: Ints
) -> Pads:
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        upper = same_pads(sizes, spans, strides)
        return upper if auto_pad == "SAME_UPPER" else tuple((b, a) for a, b in upper)
    require(auto_pad in ("NOTSET", "VALID", ""), f"auto_pad={auto_pad!r} is not defined")
    count = len(sizes)
    listed = pads if pads and auto_pad != "VALID" else (0,) * 2 * count
    return tuple(zip(listed[:count], listed[count:], strict=True))


@onnx_op("Conv")
def conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    ones = (1,) * (x.rank - 2)
    strides, dilations = strides or ones, dilations or ones
    padding = _pads(auto_pad, pads, x.shape[2:], dilated(weights.shape[2:], dilations), strides)
    x, weights = b.channels_last(x), b.channels_last(weights)
    y = convolution(
        b, x, weights, bias, stride=strides, dilation=dilations, pads=padding, groups=group
    )
    return b.channels_first(y)


def _window(
    x: Value,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    auto_pad: str,
    pads: Ints,
    ceil_mode: int,
) -> tuple[Ints, Ints, Pads, Pads]:
    """Strides, dilations, the pads asked for, and what ceil_mode adds to them."""
    ones = (1,) * (x.rank - 2)
    strides, dilations = strides or ones, dilations or ones
    sizes, spans = x.shape[2:], dilated(kernel_shape, dilations)
    padding = _pads(auto_pad, pads, sizes, spans, strides)
    extra = ceil_mode_pads(padding, sizes, spans, strides) if ceil_mode else ((0, 0),) * len(ones)
    return strides, dilations, padding, extra


def _added(a: Pads, b: Pads) -> Pads:
    return tuple((p + r, q + s) for (p, q), (r, s) in zip(a, b, strict=True))


@onnx_op("MaxPool")
def max_pool_(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Value:
    strides, dilations, padding, extra = _window(
        x, kernel_shape, strides, dilations, auto_pad, pads, ceil_mode
    )
    y = max_pool(b, b.channels_last(x), kernel_shape, strides, _added(padding, extra), dilations)
    return b.channels_first(y)


@onnx_op("AveragePool")
def average_pool_(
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
    strides, dilations, padding, extra = _window(
        x, kernel_shape, strides, dilations, auto_pad, pads, ceil_mode
    )
    x = pad_spatial(b, b.channels_last(x), padding) if count_include_pad else b.channels_last(x)
    uncounted = extra if count_include_pad else _added(padding, extra)
    return b.channels_first(average_pool(b, x, kernel_shape, strides, uncounted, dilations))


@onnx_op("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    return b.mean(x, range(2, x.rank), keep_dims=True)


@onnx_op("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    return b.reduce_max(x, range(2, x.rank), keep_dims=True)


@onnx_op("Gemm")
def gemm(
    b: Builder,
    x: Value,
    y: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = (b.transpose(x) if transA else x) @ (b.transpose(y) if transB else y) * alpha
    return product + c * beta if c and beta else product


def along_channels(b: Builder, vector: Value, x: Value) -> Value:
    """Per-channel values, shaped to broadcast against [N, C, ...]."""
    return b.reshape(vector, vector.shape + (1,) * (x.rank - 1 - vector.rank))


@onnx_op("BatchNormalization")
def batch_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    if training_mode:
        raise Unsupported("it is in training mode", hint="call model.eval() before exporting")
    factor = scale / b.sqrt(variance + epsilon)
    return x * along_channels(b, factor, x) + along_channels(b, bias - mean * factor, x)


@onnx_op("LayerNormalization")
def layer_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    y = b.normalize(x, range(normalize_axis(axis, x.rank), x.rank), epsilon) * scale
    return y + bias if bias else y
