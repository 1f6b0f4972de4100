"""Pools, biases and normalization."""

from __future__ import annotations

from typing import Any

from .....schema import ops
from .....schema.dims import product, static
from .....schema.ops import dilated
from .....schema.tensor_types import I64, DType
from ....ir.builder import Builder
from ....ir.composites import norms
from ....ir.composites.convolution import (
    explicit_pads,
    pad_spatial,
)
from ....ir.composites.pooling import average_pool, lowest, max_pool, max_pool_indices, patches
from ....ir.graph import Value
from .data_format import Ints, Layout
from .table import known_ints, tf_op


@tf_op("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return norms.scale_and_shift(b, x, None, bias, Layout(b, data_format).channel_axis)


@tf_op("MaxPool", "MaxPool3D")
def pool_maximum(
    b: Builder,
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    layout = Layout(b, data_format)
    x, pads = layout.enter(x), layout.pads(padding, explicit_paddings)
    window, stride = layout.reordered(ksize), layout.reordered(strides)
    if window[-1] > 1 and set(window[:-1] + stride[:-1]) == {1} and window == stride:
        return layout.leave(b.reduce_max(b.reshape(x, _grouped_channels(x, window[-1])), -1))
    return layout.leave(max_pool(b, x, layout.spatial(ksize), layout.spatial(strides), pads))


def _grouped_channels(x: Value, size: int) -> tuple[Any, ...]:
    return *x.shape[:-1], x.shape[-1] // size, size


@tf_op("MaxPoolV2")
def pool_maximum_by_inputs(
    b: Builder, x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC"
) -> Value:
    window, stride = known_ints(ksize, "the window"), known_ints(strides, "the strides")
    return pool_maximum(
        b, x, ksize=window, strides=stride, padding=padding, data_format=data_format
    )


@tf_op("MaxPoolWithArgmax", outputs="output argmax")
def pool_maximum_with_positions(
    b: Builder,
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: DType = I64,
    include_batch_in_index: bool = False,
) -> tuple[Value, Value]:
    layout = Layout(b, "NHWC")
    settings = layout.spatial(ksize), layout.spatial(strides), layout.pads(padding)
    pooled, channels = max_pool(b, x, *settings), x.shape[-1]
    positions = max_pool_indices(b, x, pooled, *settings) * channels + b.iota(channels)
    if include_batch_in_index:
        positions = positions + b.expand_dims(b.iota(x.shape[0]), (1, 2, 3)) * product(x.shape[1:])
    return pooled, b.cast(positions, Targmax)


@tf_op("AvgPool", "AvgPool3D")
def pool_average(
    b: Builder, x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Value:
    layout = Layout(b, data_format)
    window, stride = layout.spatial(ksize), layout.spatial(strides)
    return layout.leave(average_pool(b, layout.enter(x), window, stride, layout.pads(padding)))


@tf_op("ExtractImagePatches")
def image_patches(
    b: Builder, x: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str
) -> Value:
    layout = Layout(b, "NHWC")
    window, stride, dilation = map(layout.spatial, (ksizes, strides, rates))
    pads = explicit_pads(layout.pads(padding), x.shape[1:-1], dilated(window, dilation), stride)
    cells = patches(b, pad_spatial(b, x, pads), window, stride, dilation)
    return b.reshape(cells, (*cells.shape[:3], product(cells.shape[3:])))


@tf_op("Dilation2D")
def morphological_dilation(
    b: Builder, x: Value, kernel: Value, *, strides: Ints, rates: Ints, padding: str
) -> Value:
    layout, window = Layout(b, "NHWC"), static(kernel.shape[:2])
    stride, dilation = layout.spatial(strides), layout.spatial(rates)
    pads = explicit_pads(layout.pads(padding), x.shape[1:-1], dilated(window, dilation), stride)
    cells = patches(b, pad_spatial(b, x, pads, lowest(x.dtype)), window, stride, dilation)
    return b.reduce_max(cells + b.reshape(kernel, cells.shape[-2:]), -2)


@tf_op("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    layout = Layout(b, data_format)
    return layout.leave(b.depth_to_space(layout.enter(x), block_size))


@tf_op("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    layout = Layout(b, data_format)
    return layout.leave(b.space_to_depth(layout.enter(x), block_size))


@tf_op(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    outputs="y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
)
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    layout, dtype = Layout(b, data_format), x.dtype
    x = b.cast(x, scale.dtype)
    if not is_training:
        y = norms.batch_norm(b, x, mean, variance, scale, offset, epsilon, layout.channel_axis)
        return [b.cast(y, dtype), mean, variance]
    # Keras 2 writes layer normalization this way too.
    axes = layout.reordered(range(x.rank))[:-1]
    y = norms.scale_and_shift(b, b.normalize(x, axes, epsilon), scale, offset, layout.channel_axis)
    count = b.value(product(x.shape[axis] for axis in axes), x.dtype)
    squares = b.sum(b.squared_difference(x, b.mean(x, axes, keep_dims=True)), axes)
    statistics = [b.mean(x, axes), squares / b.maximum(count - 1, 1)]
    if exponential_avg_factor != 1:
        moving = zip((mean, variance), statistics, strict=True)
        statistics = [old + (new - old) * exponential_avg_factor for old, new in moving]
    return [b.cast(y, dtype), *statistics]


@tf_op("BatchNormWithGlobalNormalization")
def batch_norm_before_2016(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = scale if scale_after_normalization else b.constant(1, x.dtype)
    statistics = scale, offset, mean, variance
    return batch_norm(b, x, *statistics, epsilon=variance_epsilon, is_training=False)[0]


@tf_op("LRN")
def local_response_norm(
    b: Builder,
    x: Value,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Value:
    return b.emit(ops.LocalResponseNormalization(depth_radius, bias, alpha, beta), x)
